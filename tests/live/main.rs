//! Real programs judge what we issue: etcd, its proxy, kube-apiserver, kubeadm, OpenSSL and age.

#[path = "../support/mod.rs"]
mod support;

/// Makes a module of two tests from a function that takes an [`support::Etcd`].
macro_rules! on_each_etcd {
    ($test:ident) => {
        mod $test {
            #[test]
            fn on_3_4() {
                crate::fixture::with_etcd("3.4", super::$test);
            }

            #[test]
            fn on_3_5() {
                crate::fixture::with_etcd("3.5", super::$test);
            }
        }
    };
}

mod adoption;
mod company_root;
#[cfg(feature = "kubernetes")]
mod controller;
mod deployments;
#[cfg(target_os = "linux")]
mod doctor;
mod driven;
mod emergencies;
mod fixture;
mod guards;
mod java;
mod kubeadm;
mod kubernetes;
mod layouts;
mod monitoring;
#[cfg(target_os = "linux")]
mod nodes;
mod peers;
mod probe;
mod reloading;
mod requests;
mod revocation;
mod rotation;
mod tls;
#[cfg(feature = "pkcs11")]
mod token;
mod traffic;
#[cfg(feature = "vault")]
mod vault;
