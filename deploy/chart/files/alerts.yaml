# The chart puts the release's own job in the selectors. Each `unless` leaves out a standby, which carries no traffic.
groups:
  - name: slicegate
    rules:
      - alert: SlicegateNotReady
        expr: absent(slicegate_ready{job="JOB"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The gateway is not running, or has not applied its inputs.
          description: Read the pod's events and log, and run slicegate doctor in it.
      - alert: SlicegateNoWan
        expr: >-
          max by (job) (slicegate_wan_up{job="JOB"}
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Every WAN of the site is offline.
          description: slicegate status gives each WAN's reason.
      - alert: SlicegateWanDown
        expr: >-
          slicegate_wan_up{job="JOB"} == 0
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "WAN {{ $labels.wan }} is offline."
          description: slicegate status gives the reason.
      - alert: SlicegateWanNearBudget
        expr: >-
          slicegate_wan_near_budget{job="JOB"} == 1
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0
        labels: { severity: warning }
        annotations:
          summary: "WAN {{ $labels.wan }} has nearly used up its monthly budget."
          description: Move traffic off it, or raise its monthlyMegabytes.
      - alert: SlicegateWanOverBudget
        expr: >-
          slicegate_wan_over_budget{job="JOB"} == 1
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0
        labels: { severity: warning }
        annotations:
          summary: "WAN {{ $labels.wan }} has used up its monthly budget, and is closed to most traffic."
          description: To open it before the month ends, raise its monthlyMegabytes.
      - alert: SlicegateGatewayDown
        expr: >-
          slicegate_gateway_up{job="JOB"} == 0
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Slice {{ $labels.slice }} has no path to {{ $labels.peer }}."
          description: slicegate doctor says what to check.
      - alert: SlicegateIpsecDown
        expr: >-
          max by (job, instance, tunnel) (slicegate_ipsec_tunnel_state{job="JOB", state=~"down|degraded"}) == 1
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The IPsec tunnel {{ $labels.tunnel }} is down, wholly or in part."
          description: slicegate doctor says what to check.
      - alert: SlicegatePathDown
        expr: >-
          slicegate_path_up{job="JOB"} == 0 and on (job, gateway) slicegate_gateway_up == 1
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Path {{ $labels.path }} of {{ $labels.gateway }} is down, so a failover would be slow."
          description: slicegate status gives the reason.
      - alert: SlicegateSiteOnBackup
        expr: >-
          max by (job, peer) (slicegate_peer_on_backup{job="JOB"}
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Site {{ $labels.peer }} runs on a backup WAN."
          description: slicegate sites names the WAN, and says whether it is metered.
      - alert: SlicegateSiteWanDown
        expr: >-
          min by (job, peer, wan) (slicegate_peer_wan_up{job="JOB"}
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A WAN of site {{ $labels.peer }} is offline."
          description: slicegate sites names it, and slicegate status at that site gives the reason.
      - alert: SlicegateSiteProblem
        expr: >-
          max by (job, peer) (slicegate_peer_problems{job="JOB", severity="error"}
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Site {{ $labels.peer }} tells of an error."
          description: slicegate sites gives its code, and slicegate status at that site the remedy.
      - alert: SlicegateFlapping
        expr: >-
          increase(slicegate_gateway_failovers_total{job="JOB"}[30m]) > 5
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.gateway }} keeps failing over."
          description: Check the WANs at both ends, or raise paths.silenceMs.
      - alert: SlicegateCertificateExpiring
        expr: >-
          slicegate_certificate_expiry_timestamp_seconds{job="JOB"} - time() < 3 * 86400
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The certificate of {{ $labels.gateway }} ends within three days."
          description: Rotate the slice's keys on the hub, or run slicegate pair --renew all.
      - alert: SlicegateProblem
        expr: >-
          sum by (job, code) (slicegate_problems{job="JOB", severity="error"}
          unless on (job, instance) slicegate_ha_active{job="JOB"} == 0) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The gateway has the problem {{ $labels.code }}."
          description: slicegate status names the object and the remedy.
      - alert: SlicegateNoStandby
        expr: >-
          slicegate_ha_standby_ready{job="JOB"} == 0
          and on (job, instance) slicegate_ha_active == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No standby could take over from the active gateway.
          description: Read the other pod's events, and run slicegate status in it.
      - alert: SlicegateTwoActive
        expr: sum by (job) (slicegate_ha_active{job="JOB"}) > 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Both gateways of the site are active.
          description: They cannot hear each other. Check the networks between their nodes, and that both have one key.
      - alert: SlicegateNoActive
        expr: sum by (job) (slicegate_ha_active{job="JOB"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Neither gateway of the site is active.
          description: slicegate status says what the standby waits for.
