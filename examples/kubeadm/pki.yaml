# One kubeadm control-plane node, by its node name and advertise address.
version: 1
layout: kubeadm
name: etcd
members:
  - name: cp-1
    hosts: [192.0.2.10]
