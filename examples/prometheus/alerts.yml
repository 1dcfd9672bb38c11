# Alerts for godwit. Name this file under rule_files, and scrape /metrics as the job "godwit".
groups:
  - name: godwit
    rules:
      - alert: GodwitDown
        expr: up{job="godwit"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "godwit on {{ $labels.instance }} does not answer."

      - alert: GodwitStoreDown
        expr: godwit_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The store's {{ $labels.worker }} fails, so mail does not move. See the log."

      - alert: GodwitCannotQueue
        expr: increase(godwit_messages_total{result="fail"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "New mail could not be stored. Is the queue's disk full?"

      - alert: GodwitZoneBehind
        expr: godwit_oldest_due_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Mail in the zone {{ $labels.zone }} is overdue. Run godwitctl status."

      - alert: GodwitAllDeferred
        expr: >
          increase(godwit_outcomes_total{status="deferred"}[30m]) > 20 and ignoring (status)
          increase(godwit_outcomes_total{status="delivered"}[30m]) == 0
        labels: {severity: warning}
        annotations:
          summary: "All mail in the zone {{ $labels.zone }} is deferred. Run godwitctl list."

      - alert: GodwitBlocklisted
        expr: zonemta_blacklisted > 0
        labels: {severity: warning}
        annotations:
          summary: "A provider refuses one of the source addresses. Run godwitctl status."

      - alert: GodwitTenantStopped
        expr: godwit_tenant_paused{cause!="operator"} == 1
        labels: {severity: warning}
        annotations:
          summary: "The tenant {{ $labels.tenant }} was paused for its {{ $labels.cause }}."

      - alert: GodwitWebhookBehind
        expr: godwit_webhook_oldest_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.endpoint }} is not taking events."

      - alert: GodwitCertificateExpires
        expr: godwit_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "Renew the {{ $labels.kind }} certificate of {{ $labels.name }}, and reload."

      - alert: GodwitRelayLoginFails
        expr: increase(godwit_login_failures_total{kind="relay"}[30m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A smarthost refuses godwit's login. Its mail waits."

      - alert: GodwitManyFailedLogins
        expr: increase(godwit_login_failures_total{kind!="relay"}[10m]) > 100
        labels: {severity: warning}
        annotations:
          summary: "Many {{ $labels.kind }} logins fail. The log names the clients."
