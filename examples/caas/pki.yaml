# Three Akraino masters, each with a gRPC proxy.
version: 1
layout: caas
name: etcd
members:
  - name: etcd1
    hosts: [192.0.2.11]
  - name: etcd2
    hosts: [192.0.2.12]
  - name: etcd3
    hosts: [192.0.2.13]
caas:
  proxy: true
