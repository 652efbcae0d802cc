import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Logs in at etcd's JSON gateway and writes a key, with the JVM's own keystore and truststore. */
class Gateway {
    static final HttpClient CLIENT = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

    public static void main(String[] arguments) throws Exception {
        String login = post(arguments[0] + "/v3/auth/authenticate", "", "{\"name\":\"root\",\"password\":\"dummy\"}");
        String token = login.replaceAll("(?s).*\"token\":\\s*\"([^\"]+)\".*", "$1");
        System.out.println(post(arguments[0] + "/v3/kv/put", token, "{\"key\":\"YQ==\",\"value\":\"Yg==\"}"));
    }

    static String post(String url, String token, String body) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(url)).POST(HttpRequest.BodyPublishers.ofString(body));
        if (!token.isEmpty()) {
            request.header("Authorization", token);
        }
        var response = CLIENT.send(request.build(), HttpResponse.BodyHandlers.ofString());
        if (response.statusCode() != 200) {
            throw new IllegalStateException(response.body());
        }
        return response.body();
    }
}
