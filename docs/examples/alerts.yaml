# Prometheus rules for what iptables-shim-metrics.service writes, and for daemonset.yaml.
groups:
  - name: iptables-shim
    rules:
      - alert: IptablesContainerInWrongBackend
        expr: iptables_shim_container_info{status="fail"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} disagrees with the host's iptables"
          description: Run `iptables-shim containers` there.
      # The container that wrote the rules may have ended since.
      - alert: IptablesRulesInWrongBackend
        expr: iptables_shim_check{id="split-rules", status=~"warn|fail"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has rules in both iptables backends"
          description: Run `iptables-shim doctor` there.
      - alert: IptablesCheckFailed
        expr: iptables_shim_check{id!~"split-rules|containers", status="fail"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The check {{ $labels.id }} fails on {{ $labels.instance }}"
          description: Run `iptables-shim doctor` there.
      - alert: IptablesReportMissing
        expr: >-
          time() - node_textfile_mtime_seconds{file=~".*iptables-shim.prom"} > 600
          or iptables_shim_check{id="split-rules", status="unknown"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "iptables-shim no longer reads the rules of {{ $labels.instance }}"
          description: See `journalctl --unit iptables-shim-metrics` there.
      - alert: IptablesContainersNotSeen
        expr: >-
          iptables_shim_hidden_processes > 0
          or (count by (instance) (iptables_shim_check) unless on (instance) iptables_shim_hidden_processes)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The list of containers on {{ $labels.instance }} is incomplete or missing"
          description: Run `iptables-shim containers` there, and see `journalctl --unit iptables-shim-metrics`.
      # From kube-state-metrics.
      - alert: IptablesDoctorNotReady
        expr: kube_daemonset_status_number_unavailable{daemonset="iptables-doctor"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: doctor finds a failure, or rules in the wrong backend, on some nodes
          description: "`kubectl describe pod` has the report of each pod that is not ready."
