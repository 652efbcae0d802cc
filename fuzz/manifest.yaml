# A starting point for the `inputs` target.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: etcd, namespace: demo}
spec:
  replicas: 3
  serviceName: etcd
  template:
    spec:
      containers:
        - name: etcd
          image: etcd
          command: [sh, -c, "exec etcd --name=$(POD) --cert-file /tls/tls.crt --key-file=/tls/tls.key"]
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: ETCD_TRUSTED_CA_FILE, value: /tls/ca.crt}
            - {name: ETCD_ADVERTISE_CLIENT_URLS, value: "https://$(POD).etcd.demo.svc:2379"}
            - {name: ETCD_LISTEN_PEER_URLS, value: "http://0.0.0.0:2380"}
          livenessProbe:
            exec: {command: [etcdctl, --endpoints, "https://127.0.0.1:2379", --cacert, /tls/ca.crt]}
          volumeMounts: [{name: tls, mountPath: /tls}]
      volumes: [{name: tls, secret: {secretName: tls}}]
---
apiVersion: v1
kind: Secret
metadata: {name: tls, namespace: demo}
data: {ca.crt: MAA=}
stringData: {tls.crt: "-----BEGIN CERTIFICATE-----\nMAA=\n-----END CERTIFICATE-----\n", tls.key: ""}
