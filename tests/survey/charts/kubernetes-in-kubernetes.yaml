# After github.com/kvaps/kubernetes-in-kubernetes at ed78b513c73b: one CA, and wildcards for the members.
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: bootstrap}, spec: {selfSigned: {}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: ca}, spec: {secretName: ca, commonName: ca, isCA: true, issuerRef: {kind: Issuer, name: bootstrap},
  usages: [cert sign, signing, key encipherment], subject: {organizations: [example]}, duration: 87600h, renewBefore: 8760h}}
---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: ca}, spec: {ca: {secretName: ca}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: server}, spec: {secretName: server-tls, commonName: server, issuerRef: {kind: Issuer, name: ca},
  usages: [server auth, client auth, signing, key encipherment], subject: {organizations: [example]}, duration: 8760h, renewBefore: 4380h,
  dnsNames: [kv-client, kv-client.example, kv-client.example.svc, '*.kv', '*.kv.example', '*.kv.example.svc', kv, kv.example, kv.example.svc, localhost],
  ipAddresses: [127.0.0.1]}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: peer}, spec: {secretName: peer-tls, commonName: peer, issuerRef: {kind: Issuer, name: ca},
  usages: [server auth, client auth, signing, key encipherment], subject: {organizations: [example]}, duration: 8760h, renewBefore: 4380h,
  dnsNames: ['*.kv', '*.kv.example', '*.kv.example.svc', kv, kv.example, kv.example.svc, localhost],
  ipAddresses: [127.0.0.1]}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: health}, spec: {secretName: health-tls, commonName: health, issuerRef: {kind: Issuer, name: ca},
  usages: [signing, key encipherment, client auth], subject: {organizations: ['system:masters']}, duration: 8760h, renewBefore: 4380h}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: client}, spec: {secretName: client-tls, commonName: api, issuerRef: {kind: Issuer, name: ca},
  usages: [client auth, signing, key encipherment], subject: {organizations: ['system:masters']}, duration: 8760h, renewBefore: 4380h}}
---
{apiVersion: v1, kind: Service, metadata: {name: kv}, spec: {clusterIP: None, publishNotReadyAddresses: true, selector: {app: kv},
  ports: [{name: client, port: 2379}, {name: peer, port: 2380}]}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: kv}, spec: {replicas: 3, serviceName: kv, selector: {matchLabels: {app: kv}},
  template: {metadata: {labels: {app: kv}}, spec: {
    volumes: [{name: ca, secret: {secretName: ca}}, {name: server, secret: {secretName: server-tls}}, {name: peer, secret: {secretName: peer-tls}}],
    containers: [{name: etcd, image: 'etcd:3.4.13-3',
      volumeMounts: [{name: ca, mountPath: /ca}, {name: server, mountPath: /server}, {name: peer, mountPath: /peer}],
      env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}},
        {name: ETCDCTL_ENDPOINTS, value: 'https://kv-0.kv:2379,https://kv-1.kv:2379,https://kv-2.kv:2379'},
        {name: ETCDCTL_CERT, value: /peer/tls.crt}, {name: ETCDCTL_KEY, value: /peer/tls.key}, {name: ETCDCTL_CACERT, value: /peer/ca.crt}],
      command: [etcd, --name=$(POD), '--listen-metrics-urls=http://0.0.0.0:2381',
        '--initial-cluster=kv-0=https://kv-0.kv:2380,kv-1=https://kv-1.kv:2380,kv-2=https://kv-2.kv:2380',
        '--listen-client-urls=https://0.0.0.0:2379', '--advertise-client-urls=https://$(POD).kv:2379',
        --cert-file=/server/tls.crt, --key-file=/server/tls.key, --trusted-ca-file=/ca/tls.crt, --client-cert-auth=true,
        '--listen-peer-urls=https://0.0.0.0:2380', '--initial-advertise-peer-urls=https://$(POD).kv:2380',
        --peer-cert-file=/peer/tls.crt, --peer-key-file=/peer/tls.key, --peer-trusted-ca-file=/ca/tls.crt, --peer-client-cert-auth=true]}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: api}, spec: {replicas: 2, selector: {matchLabels: {app: api}},
  template: {metadata: {labels: {app: api}}, spec: {
    volumes: [{name: client, secret: {secretName: client-tls}}],
    containers: [{name: api, image: 'kube-apiserver:v1.21.1', volumeMounts: [{name: client, mountPath: /client}],
      command: [kube-apiserver, '--etcd-servers=https://kv-0.kv:2379,https://kv-1.kv:2379,https://kv-2.kv:2379',
        --etcd-cafile=/client/ca.crt, --etcd-certfile=/client/tls.crt, --etcd-keyfile=/client/tls.key]}]}}}}
