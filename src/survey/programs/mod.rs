//! Deployments: each file in the role, and for the hosts, that a program's settings give it.

mod access;
mod clients;
mod faults;
mod manager;
mod ports;
mod process;
mod rules;

use super::catalog::Catalog;
use super::members::Cluster;
use super::verdicts::Verdicts;
use crate::scan::{Invocation, Program, Scan};
use process::{Place, Process};

/// Judges every workload among the inputs. Gives the members that they run, by cluster.
pub(crate) fn check<'a>(
    catalog: &'a Catalog<'a>,
    scan: &'a Scan<'a>,
    verdicts: &mut Verdicts,
) -> Vec<Cluster> {
    let mut places = Vec::new();
    for workload in &scan.workloads {
        let first = workload.invocations().next();
        let program = first.map_or(Program::Etcd, |run| run.program).to_string();
        faults::report(&workload.faults, &program, workload, verdicts);
        let pods = workload.pods.iter();
        places.extend(pods.map(|pod| Place::new(catalog, &scan.site, workload, pod)));
    }

    let uses = scan.uses();
    let (mut uses, mut runs) = (&uses[..], 0..);
    let (mut listeners, mut peers, mut diallers) = (Vec::new(), Vec::new(), Vec::new());
    for place in &places {
        let earlier = listeners.len();
        for container in &place.pod.containers {
            for run in &container.invocations {
                let run_place = runs.next();
                let own;
                (own, uses) =
                    uses.split_at(uses.iter().take_while(|each| each.run == run_place).count());
                let process = Process::new(place, container, run, own);
                faults::report(&run.faults, &process.title(), place.workload, verdicts);
                if is_unread(run) {
                    continue;
                }
                match run.program {
                    Program::Etcd => {
                        rules::check(&process, verdicts);
                        listeners.push(ports::check_client_port(&process, verdicts));
                        peers.extend(ports::check_peer_port(&process, verdicts));
                    }
                    Program::GrpcProxy => {
                        listeners.push(ports::check_proxy(&process, verdicts));
                        diallers.push(process);
                    }
                    Program::EtcdManager => listeners.extend(manager::check(&process, verdicts)),
                    _ => diallers.push(process),
                }
            }
        }
        clients::check_probes(place.pod, &listeners[earlier..], verdicts);
    }

    for process in &diallers {
        clients::check(process, &listeners, verdicts);
    }
    ports::clusters(peers, verdicts)
}

/// Defaults in place of settings that were not read would give findings that are untrue.
fn is_unread(run: &Invocation) -> bool {
    run.lacks_config_file() || (run.is_opaque() && !run.has_tls_setting())
}
