# The etcd of a Karmada instance, with a leaf for TLS between its three pods.
version: 1
layout: karmada
name: karmada-demo
namespace: karmada-system
members:
  - name: karmada-demo-etcd-0
  - name: karmada-demo-etcd-1
  - name: karmada-demo-etcd-2
karmada:
  peers: true
