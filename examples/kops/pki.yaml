# A kOps cluster with three control-plane nodes. For one that exists, first copy its
# <configBase>/pki folder to `store`.
version: 1
layout: kops
name: demo.example.com
members:
  - name: a
  - name: b
  - name: c
