# After github.com/clastix/kamaji-etcd at 92f31f016f4e, with cert-manager switched on and our own first issuer: each Secret starts empty.
{apiVersion: cert-manager.io/v1, kind: ClusterIssuer, metadata: {name: bootstrap}, spec: {selfSigned: {}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: ca, namespace: example}, type: Opaque, data: {}}
---
{apiVersion: v1, kind: Secret, metadata: {name: server-tls, namespace: example}, type: Opaque, data: {}}
---
{apiVersion: v1, kind: Secret, metadata: {name: peer-tls, namespace: example}, type: Opaque, data: {}}
---
{apiVersion: v1, kind: Secret, metadata: {name: client-tls, namespace: example}, type: Opaque, data: {}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: ca, namespace: example}, spec: {secretName: ca, commonName: ca, isCA: true,
  issuerRef: {kind: ClusterIssuer, name: bootstrap}, usages: [cert sign, crl sign], duration: 87600h,
  privateKey: {algorithm: ECDSA, size: 256}, secretTemplate: {labels: {app: kv}}}}
---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: ca, namespace: example}, spec: {ca: {secretName: ca}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: server, namespace: example}, spec: {secretName: server-tls, commonName: kv, isCA: false,
  issuerRef: {group: cert-manager.io, kind: Issuer, name: ca}, usages: [server auth, client auth, signing, key encipherment], duration: 2160h, renewBefore: 168h,
  privateKey: {algorithm: ECDSA, size: 256}, secretTemplate: {labels: {app: kv}}, subject: {organizations: [example]}, ipAddresses: [127.0.0.1],
  dnsNames: [kv-0.kv.example.svc.cluster.local, kv-1.kv.example.svc.cluster.local, kv-2.kv.example.svc.cluster.local,
    kv-client.example.svc.cluster.local, etcd-server, etcd-server.example.svc, etcd-server.example.svc.cluster.local]}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: peer, namespace: example}, spec: {secretName: peer-tls, commonName: kv, isCA: false,
  duration: 2160h, renewBefore: 168h, usages: [server auth, client auth, signing, key encipherment], issuerRef: {group: cert-manager.io, kind: Issuer, name: ca},
  privateKey: {algorithm: ECDSA, size: 256}, secretTemplate: {labels: {app: kv}}, subject: {organizations: [example]}, ipAddresses: [127.0.0.1],
  dnsNames: [kv-0, kv-0.kv, kv-0.kv.example.svc, kv-0.kv.example.svc.cluster.local, kv-1, kv-1.kv, kv-1.kv.example.svc, kv-1.kv.example.svc.cluster.local,
    kv-2, kv-2.kv, kv-2.kv.example.svc, kv-2.kv.example.svc.cluster.local]}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: client, namespace: example}, spec: {secretName: client-tls, commonName: root, isCA: false,
  issuerRef: {group: cert-manager.io, kind: Issuer, name: ca}, usages: [client auth, signing, key encipherment], duration: 2160h, renewBefore: 168h,
  privateKey: {algorithm: ECDSA, size: 256}, subject: {organizations: ['system:masters']}}}
---
{apiVersion: v1, kind: Service, metadata: {name: kv, namespace: example}, spec: {clusterIP: None, selector: {app: kv},
  ports: [{name: client, port: 2379}, {name: peer, port: 2380}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: kv-client, namespace: example}, spec: {selector: {app: kv}, ports: [{name: client, port: 2379}]}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: kv, namespace: example}, spec: {replicas: 3, serviceName: kv, selector: {matchLabels: {app: kv}},
  template: {metadata: {labels: {app: kv}}, spec: {
    volumes: [{name: tls, projected: {sources: [
      {secret: {name: server-tls, items: [{key: tls.crt, path: server.crt}, {key: tls.key, path: server.key}, {key: ca.crt, path: ca.crt}]}},
      {secret: {name: peer-tls, items: [{key: tls.crt, path: peer.crt}, {key: tls.key, path: peer.key}]}}]}}],
    containers: [{name: etcd, image: 'etcd:v3.6.12', volumeMounts: [{name: tls, mountPath: /tls}],
      env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: NS, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}],
      command: [etcd, --name=$(POD), '--listen-metrics-urls=http://0.0.0.0:2381',
        '--initial-cluster=kv-0=https://kv-0.kv.example.svc.cluster.local:2380,kv-1=https://kv-1.kv.example.svc.cluster.local:2380,kv-2=https://kv-2.kv.example.svc.cluster.local:2380',
        '--listen-client-urls=https://0.0.0.0:2379', '--advertise-client-urls=https://$(POD).kv.$(NS).svc.cluster.local:2379',
        --cert-file=/tls/server.crt, --key-file=/tls/server.key, --trusted-ca-file=/tls/ca.crt, --client-cert-auth=true,
        '--listen-peer-urls=https://0.0.0.0:2380', '--initial-advertise-peer-urls=https://$(POD).kv.$(NS).svc.cluster.local:2380',
        --peer-cert-file=/tls/peer.crt, --peer-key-file=/tls/peer.key, --peer-trusted-ca-file=/tls/ca.crt, --peer-client-cert-auth=true]}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: setup, namespace: example}, spec: {template: {spec: {restartPolicy: Never,
  volumes: [{name: client, secret: {secretName: client-tls}}, {name: ca, secret: {secretName: server-tls}}],
  containers: [{name: setup, image: 'etcd:v3.5.6', volumeMounts: [{name: client, mountPath: /client}, {name: ca, mountPath: /ca}],
    env: [{name: ETCDCTL_ENDPOINTS, value: 'https://kv-0.kv.example.svc.cluster.local:2379'},
      {name: ETCDCTL_CERT, value: /client/tls.crt}, {name: ETCDCTL_KEY, value: /client/tls.key}, {name: ETCDCTL_CACERT, value: /ca/ca.crt}],
    command: [bash, -c, "etcdctl member list\nif ! etcdctl user get root; then\n  etcdctl auth enable\nfi"]}]}}}}
