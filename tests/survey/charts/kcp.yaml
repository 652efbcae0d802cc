# After the chart kcp in github.com/kcp-dev/helm-charts at ca73c22c899b: a root, and under it one CA for clients and one for peers.
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: bootstrap}, spec: {selfSigned: {}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: root}, spec: {secretName: root, commonName: root, isCA: true,
  duration: 87600h, renewBefore: 360h, privateKey: {algorithm: RSA, size: 2048}, issuerRef: {group: cert-manager.io, kind: Issuer, name: bootstrap}}}
---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: root}, spec: {ca: {secretName: root}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: clients-ca}, spec: {secretName: clients-ca, commonName: clients-ca, isCA: true,
  duration: 87600h, privateKey: {algorithm: RSA, size: 2048}, issuerRef: {group: cert-manager.io, kind: Issuer, name: root}}}
---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: clients}, spec: {ca: {secretName: clients-ca}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: peers-ca}, spec: {secretName: peers-ca, commonName: peers-ca, isCA: true,
  duration: 87600h, privateKey: {algorithm: RSA, size: 2048}, issuerRef: {group: cert-manager.io, kind: Issuer, name: root}}}
---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: peers}, spec: {ca: {secretName: peers-ca}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: server}, spec: {secretName: server-tls, issuerRef: {name: clients},
  duration: 8760h, renewBefore: 360h, privateKey: {algorithm: RSA, size: 2048}, usages: [server auth, client auth], ipAddresses: [0.0.0.0],
  dnsNames: [kv, kv.example, kv.example.svc, kv.example.svc.cluster.local,
    kv-0, kv-0.kv, kv-0.kv.example, kv-0.kv.example.svc, kv-0.kv.example.svc.cluster.local,
    kv-1, kv-1.kv, kv-1.kv.example, kv-1.kv.example.svc, kv-1.kv.example.svc.cluster.local,
    kv-2, kv-2.kv, kv-2.kv.example, kv-2.kv.example.svc, kv-2.kv.example.svc.cluster.local]}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: peer}, spec: {secretName: peer-tls, issuerRef: {name: peers},
  usages: [server auth, client auth], duration: 8760h, renewBefore: 360h, privateKey: {algorithm: RSA, size: 2048}, ipAddresses: [0.0.0.0],
  dnsNames: [kv-0, kv-0.kv, kv-0.kv.example, kv-0.kv.example.svc, kv-0.kv.example.svc.cluster.local,
    kv-1, kv-1.kv, kv-1.kv.example, kv-1.kv.example.svc, kv-1.kv.example.svc.cluster.local,
    kv-2, kv-2.kv, kv-2.kv.example, kv-2.kv.example.svc, kv-2.kv.example.svc.cluster.local]}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: client}, spec: {secretName: client-tls, commonName: root, issuerRef: {name: clients},
  usages: [client auth], duration: 8760h, renewBefore: 360h, privateKey: {algorithm: RSA, size: 2048}}}
---
{apiVersion: v1, kind: Service, metadata: {name: kv}, spec: {clusterIP: None, publishNotReadyAddresses: true, selector: {app: kv},
  ports: [{name: client, port: 2379}, {name: peer, port: 2380}]}}
---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: kv}, spec: {replicas: 3, serviceName: kv, selector: {matchLabels: {app: kv}},
  template: {metadata: {labels: {app: kv}}, spec: {
    volumes: [{name: server, secret: {secretName: server-tls}}, {name: clients-ca, secret: {secretName: clients-ca}},
      {name: peer, secret: {secretName: peer-tls}}, {name: peers-ca, secret: {secretName: peers-ca}}],
    containers: [{name: etcd, image: 'etcd:v3.5.28',
      volumeMounts: [{name: server, mountPath: /server}, {name: clients-ca, mountPath: /clients-ca},
        {name: peer, mountPath: /peer}, {name: peers-ca, mountPath: /peers-ca}],
      env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}},
        {name: MEMBERS, value: 'kv-0=https://kv-0.kv:2380,kv-1=https://kv-1.kv:2380,kv-2=https://kv-2.kv:2380'}],
      command: [etcd, --name=$(POD), --initial-cluster=$(MEMBERS), '--listen-metrics-urls=http://0.0.0.0:8080',
        '--listen-client-urls=https://0.0.0.0:2379', '--advertise-client-urls=https://$(POD):2379',
        --cert-file=/server/tls.crt, --key-file=/server/tls.key, --trusted-ca-file=/clients-ca/tls.crt, --client-cert-auth=true,
        '--listen-peer-urls=https://0.0.0.0:2380', '--initial-advertise-peer-urls=https://$(POD):2380',
        --peer-cert-file=/peer/tls.crt, --peer-key-file=/peer/tls.key, --peer-trusted-ca-file=/peers-ca/tls.crt, --peer-client-cert-auth=true]}]}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: api}, spec: {selector: {matchLabels: {app: api}},
  template: {metadata: {labels: {app: api}}, spec: {
    volumes: [{name: client, secret: {secretName: client-tls}}, {name: ca, secret: {secretName: clients-ca}}],
    containers: [{name: kcp, image: kcp, command: [/kcp, start],
      volumeMounts: [{name: client, mountPath: /client}, {name: ca, mountPath: /ca}],
      args: ['--etcd-servers=https://kv:2379', --etcd-cafile=/ca/tls.crt, --etcd-certfile=/client/tls.crt, --etcd-keyfile=/client/tls.key]}]}}}}
