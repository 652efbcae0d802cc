# Three members of plain etcd, and two clients.
version: 1
layout: etcd
name: demo
members:
  - name: a
    hosts: [192.0.2.1, a.etcd.example]
  - name: b
    hosts: [192.0.2.2, b.etcd.example]
  - name: c
    hosts: [192.0.2.3, c.etcd.example]
clients:
  - name: kube-apiserver
  - name: backup
    validity: 90d
