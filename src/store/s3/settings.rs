//! The endpoint, credentials and ACL, from kOps's variables or AWS's.

use std::collections::BTreeMap;
use std::io;

use http::{HeaderMap, Uri};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{ClientOptions, RetryConfig};

use crate::network::{self, invalid};

pub(super) const ENCRYPTION_HEADER: &str = "x-amz-server-side-encryption";

/// The domains of AWS's other partitions, by how their regions' names start.
const PARTITIONS: [(&str, &str); 4] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
];

/// kOps's variables, each with AWS's counterpart.
const KOPS: [(&str, &str); 4] = [
    ("S3_ENDPOINT", ENDPOINT),
    ("S3_ACCESS_KEY_ID", KEY_ID),
    ("S3_SECRET_ACCESS_KEY", KEY),
    ("S3_REGION", REGION),
];
const ENDPOINT: &str = "AWS_ENDPOINT_URL_S3";
const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const KEY: &str = "AWS_SECRET_ACCESS_KEY";
const REGION: &str = "AWS_REGION";
const TOKEN: &str = "AWS_SESSION_TOKEN";
const WEB_IDENTITY: [&str; 2] = ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"];
const ENCRYPTION: [&str; 2] = ["AWS_SERVER_SIDE_ENCRYPTION", "AWS_SSE_KMS_KEY_ID"];

/// Those that object_store knows by these names. Its others could turn off signing, the check of
/// the server's certificate, or conditional writes.
const CREDENTIALS: [&str; 10] = [
    KEY_ID,
    KEY,
    TOKEN,
    WEB_IDENTITY[0],
    WEB_IDENTITY[1],
    "AWS_ROLE_SESSION_NAME",
    "AWS_ENDPOINT_URL_STS",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
];

/// Variables with a value. Space round it, as a file's last line end, is dropped.
struct Variables(BTreeMap<String, String>);

impl Variables {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn has_all(&self, names: [&str; 2]) -> bool {
        names.iter().all(|name| self.0.contains_key(*name))
    }

    /// With `S3_ENDPOINT`, kOps's variables take the place of all of AWS's credentials, which are
    /// not meant for that server.
    fn prefer_kops(&mut self) -> io::Result<()> {
        if self.get("S3_ENDPOINT").is_none() {
            return Ok(());
        } else if !self.has_all(["S3_ACCESS_KEY_ID", "S3_SECRET_ACCESS_KEY"]) {
            return Err(invalid(
                "S3_ENDPOINT is set, so S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY must be too",
            ));
        }
        self.0.retain(|name, _| {
            !name.starts_with("AWS_") || name == "AWS_CA_BUNDLE" || ENCRYPTION.contains(&&**name)
        });
        for (kops, aws) in KOPS {
            let value = self.0.get(kops).cloned();
            self.0.extend(value.map(|value| (aws.to_owned(), value)));
        }
        Ok(())
    }

    /// Without keys or a web identity, object_store would ask a metadata address.
    fn check_credentials(&self) -> io::Result<()> {
        let is_opted_in = self.get("PKI_S3_INSTANCE_ROLE") == Some("1");
        if self.get(KEY_ID).is_some() != self.get(KEY).is_some() {
            Err(invalid(format!("set both {KEY_ID} and {KEY}, or neither")))
        } else if self.has_all([KEY_ID, KEY]) || self.has_all(WEB_IDENTITY) || is_opted_in {
            Ok(())
        } else {
            Err(invalid(
                "there are no credentials for S3. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY \
                 (`aws configure export-credentials` gives those of a profile), or S3_ENDPOINT \
                 with S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY, or PKI_S3_INSTANCE_ROLE=1 to use \
                 the role of this instance or container",
            ))
        }
    }

    /// A KMS key means `aws:kms`. Without that header, the key would be ignored.
    fn complete_encryption(&mut self) -> io::Result<()> {
        let [kind, key] = ENCRYPTION;
        if self.get(key).is_some() {
            let stated = self
                .0
                .entry(kind.to_owned())
                .or_insert("aws:kms".to_owned());
            if !stated.starts_with("aws:kms") {
                return Err(invalid(format!(
                    "{key} is set, so {kind} must be aws:kms or unset"
                )));
            }
        }
        Ok(())
    }

    fn write_headers(&self) -> io::Result<HeaderMap> {
        let [kind, key] = ENCRYPTION;
        if !matches!(
            self.get(kind),
            None | Some("AES256" | "aws:kms" | "aws:kms:dsse")
        ) {
            return Err(invalid(format!(
                "{kind} must be AES256, aws:kms or aws:kms:dsse"
            )));
        }
        let mut headers = HeaderMap::new();
        for (name, header) in [
            ("KOPS_STATE_S3_ACL", "x-amz-acl"),
            (kind, ENCRYPTION_HEADER),
            (key, "x-amz-server-side-encryption-aws-kms-key-id"),
        ] {
            if let Some(value) = self.get(name) {
                headers.insert(header, value.parse().map_err(io::Error::other)?);
            }
        }
        Ok(headers)
    }

    /// These go into headers.
    fn check_characters(&self) -> io::Result<()> {
        let names = [
            "S3_ACCESS_KEY_ID",
            "S3_REGION",
            KEY_ID,
            TOKEN,
            REGION,
            "AWS_DEFAULT_REGION",
            "KOPS_STATE_S3_ACL",
            ENCRYPTION[1],
        ];
        let is_bad = |value: &str| !value.bytes().all(|byte| byte.is_ascii_graphic());
        match names.iter().find(|name| self.get(name).is_some_and(is_bad)) {
            Some(name) => Err(invalid(format!(
                "{name} has a space or an odd character in it"
            ))),
            None => Ok(()),
        }
    }

    fn endpoint(&self) -> io::Result<Option<Uri>> {
        let Some(text) = self.get(ENDPOINT).or(self.get("AWS_ENDPOINT_URL")) else {
            return Ok(None);
        };
        let scheme = if text.contains("://") { "" } else { "https://" };
        match network::parse_url(&format!("{scheme}{text}")) {
            Some(url) if !text.contains(['@', '?']) => Ok(Some(url)),
            _ => Err(invalid(
                "the endpoint in S3_ENDPOINT or AWS_ENDPOINT_URL is not a URL such as https://s3.example.com:9000",
            )),
        }
    }
}

pub(super) struct Settings {
    /// It knows where to find the credentials.
    pub(super) credentials: AmazonS3Builder,
    pub(super) options: ClientOptions,
    /// The ACL and the server-side encryption that the user has asked for.
    pub(super) write_headers: HeaderMap,
    /// Without a slash at its end.
    pub(super) endpoint: String,
    /// Whether the endpoint follows from the region.
    pub(super) is_aws: bool,
    pub(super) region: String,
}

impl Settings {
    pub(super) fn new(variables: impl Iterator<Item = (String, String)>) -> io::Result<Self> {
        let trimmed = variables.map(|(name, value)| (name, value.trim().to_owned()));
        let mut variables = Variables(trimmed.filter(|(_, value)| !value.is_empty()).collect());
        variables.prefer_kops()?;
        variables.check_credentials()?;
        variables.check_characters()?;
        variables.complete_encryption()?;

        let url = variables.endpoint()?;
        let options = client_options(&variables, url.as_ref())?;
        let region = variables
            .get(REGION)
            .or(variables.get("AWS_DEFAULT_REGION"));
        let region = region.unwrap_or("us-east-1").to_owned();
        if url.is_none()
            && !region
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '-')
        {
            return Err(invalid(format!(
                "{REGION} is not a region such as eu-west-1"
            )));
        }
        let partition = PARTITIONS
            .iter()
            .find(|(start, _)| region.starts_with(start));
        let domain = partition.map_or("amazonaws.com", |(_, domain)| domain);
        let at_aws = |service: &str| format!("https://{service}.{region}.{domain}");

        let no_retries = RetryConfig {
            max_retries: 0,
            ..RetryConfig::default()
        };
        let mut credentials = AmazonS3Builder::new()
            .with_config(AmazonS3ConfigKey::StsEndpoint, at_aws("sts"))
            .with_retry(no_retries)
            .with_client_options(options.clone());
        for name in CREDENTIALS {
            if let Some(value) = variables.get(name) {
                credentials = credentials.with_config(name.to_lowercase().parse()?, value);
            }
        }
        if let Some(metadata) = variables.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
            credentials = credentials.with_metadata_endpoint(metadata.trim_end_matches('/'));
        }
        Ok(Self {
            credentials,
            options,
            write_headers: variables.write_headers()?,
            endpoint: url.as_ref().map_or_else(|| at_aws("s3"), network::shown),
            is_aws: url.is_none(),
            region,
        })
    }
}

fn client_options(variables: &Variables, endpoint: Option<&Uri>) -> io::Result<ClientOptions> {
    let mut options = ClientOptions::new();
    if let Some(url) = endpoint {
        // Loading the system's CAs takes longer than a whole run over plain HTTP.
        let is_http = url.scheme_str() == Some("http");
        let has_sts = variables.has_all(WEB_IDENTITY);
        options = options
            .with_allow_http(is_http)
            .with_no_system_certificates(is_http && !has_sts);
        if network::is_loopback(url) {
            // A proxy that no host uses is the only way to turn the environment's off.
            let everything = "*,0.0.0.0/0,::/0";
            options = options
                .with_proxy_url(url.to_string())
                .with_proxy_excludes(everything);
        }
    }
    if let Some(path) = variables.get("AWS_CA_BUNDLE") {
        let unusable = |cause: String| invalid(format!("AWS_CA_BUNDLE, {path:?}: {cause}"));
        let pem = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
        let cas = object_store::Certificate::from_pem_bundle(&pem);
        let cas = cas.map_err(|error| unusable(network::root_cause(&error)))?;
        options = cas
            .into_iter()
            .fold(options, ClientOptions::with_root_certificate);
    }
    Ok(options)
}
