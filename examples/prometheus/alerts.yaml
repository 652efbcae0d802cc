# Alert rules for the metrics of `etcd-pki status`, `verify` and `probe`. docs/monitoring.md says
# how to collect them. The thresholds for leaves shrink with their life, so the same rules suit
# those that last a year and those that last a day.
groups:
  - name: etcd-pki-status
    rules:
      - alert: EtcdPkiRenewalOverdue
        expr: |
          count without (leaf) (
            time() - etcd_pki_leaf_renewal_timestamp_seconds
              > clamp_max((etcd_pki_leaf_expiry_timestamp_seconds - etcd_pki_leaf_renewal_timestamp_seconds) / 4, 2 * 86400)
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }}: {{ $value }} leaves of {{ $labels.keyset }} are overdue for renewal"
          description: Run `etcd-pki apply`, and deploy its outputs.

      # A leaf is renewed with a third of its life left, so half of that time is a sixth of its life.
      - alert: EtcdPkiLeafUndelivered
        expr: |
          count without (leaf) (
            etcd_pki_leaf_undelivered_expiry_timestamp_seconds - time()
              < clamp_max((etcd_pki_leaf_expiry_timestamp_seconds - etcd_pki_leaf_renewal_timestamp_seconds) / 2, 14 * 86400)
          )
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cluster }}: {{ $value }} leaves of {{ $labels.keyset }} are renewed but not delivered, and those in use end soon"
          description: Run `etcd-pki install` or `etcd-pki deploy`. `etcd-pki status` says where they are missing.

      - alert: EtcdPkiCaExpiresSoon
        expr: etcd_pki_ca_expiry_timestamp_seconds{state="primary"} - time() < 90 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }}: the CA of {{ $labels.keyset }} has less than 90 days left"
          description: Rotate or renew the CA. `etcd-pki status` gives the next step.

      - alert: EtcdPkiRotationUnfinished
        expr: max without (phase) (etcd_pki_keyset_phase{phase!="steady"}) == 1
        for: 7d
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }}: a rotation of {{ $labels.keyset }} has been open for a week"
          description: "`etcd-pki status` gives the next step."

  - name: etcd-pki-verify
    rules:
      - alert: EtcdPkiFilesBroken
        expr: count without (file) (etcd_pki_verify_finding{severity="error"})
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cluster }}: {{ $value }} files have the error {{ $labels.code }}"
          description: Something will not start or will not connect. `etcd-pki verify` gives the cause and the fix.

      # A CA that a leaf relies on counts in that leaf's date. Other CAs do not matter.
      - alert: EtcdPkiFilesExpireSoon
        expr: |
          count without (file, role, subject) (
            etcd_pki_verify_expiry_timestamp_seconds{role!="ca"} - time() < 14 * 86400
            unless etcd_pki_verify_expiry_timestamp_seconds - time() > etcd_pki_verify_lifetime_seconds / 6
          )
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cluster }}: {{ $value }} certificates are near their end"
          description: Renew them. `etcd-pki verify` lists them.

  - name: etcd-pki-probe
    rules:
      - alert: EtcdPkiMemberUnreachable
        expr: etcd_pki_probe_up == 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cluster }}: {{ $labels.url }} cannot be probed"
          description: "`etcd-pki probe` says why."

      - alert: EtcdPkiMemberBroken
        expr: etcd_pki_probe_finding{severity="error", code!="unreachable"}
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cluster }}: {{ $labels.file }} has the error {{ $labels.code }}"
          description: "`etcd-pki probe` gives the cause and the fix."

      - alert: EtcdPkiMemberExpiresSoon
        expr: |
          etcd_pki_probe_expiry_timestamp_seconds - time() < 14 * 86400
          unless etcd_pki_probe_expiry_timestamp_seconds - time() > etcd_pki_probe_lifetime_seconds / 6
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cluster }}: {{ $labels.url }} serves a certificate that is near its end"
          description: Renew it, and deploy it to the member.

      - alert: EtcdPkiMemberOutdated
        expr: etcd_pki_probe_finding{code=~"not-current|crl-not-enforced"}
        for: 1d
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }}: {{ $labels.file }} has differed from the store for a day"
          description: Deploy the member's current files. A change of CAs also needs a restart.

  - name: etcd-pki-jobs
    rules:
      - alert: EtcdPkiProbeStale
        expr: time() - etcd_pki_probe_timestamp_seconds > 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }}: the last probe was over an hour ago"
          description: Check the job that runs `etcd-pki probe`.

      - alert: EtcdPkiSpecFailed
        expr: etcd_pki_spec_failed == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.command }} --all fails for {{ $labels.spec }}"
          description: Run the command by hand to see its error.

      # A command that cannot do its job prints no metrics, which would silence the other alerts.
      - alert: EtcdPkiMetricsMissing
        expr: |
          group by (cluster, spec, instance) (
            (max_over_time(etcd_pki_keyset_phase{phase="steady"}[7d]) unless on (cluster, spec, instance) etcd_pki_keyset_phase)
            or (max_over_time(etcd_pki_verify_ok[7d]) unless etcd_pki_verify_ok)
            or (max_over_time(etcd_pki_probe_ok[7d]) unless etcd_pki_probe_ok)
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cluster }}: the metrics of status, verify or probe have stopped"
          description: Run the command by hand to see its error.
