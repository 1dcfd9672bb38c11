# For `promtool test rules`. The instance "ill" has every fault, and "well" is just short of each.
rule_files: [../../../../examples/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="godwit",instance="ill"}', values: 0x40}
      - {series: 'up{job="godwit",instance="well"}', values: 1x39 0}
      - {series: 'godwit_store_up{instance="ill"}', values: 0x40}
      - {series: 'godwit_store_up{instance="well"}', values: 1x39 0}
      - {series: 'godwit_messages_total{result="fail",instance="ill"}', values: 0+1x40}
      - {series: 'godwit_messages_total{result="fail",instance="well"}', values: 3x40}
      - {series: 'godwit_messages_total{result="success",instance="well"}', values: 0+9x40}
      - {series: 'godwit_oldest_due_seconds{instance="ill"}', values: 0+60x40}
      - {series: 'godwit_oldest_due_seconds{instance="well"}', values: 900x40}
      - {series: 'godwit_outcomes_total{status="deferred",instance="ill"}', values: 0+1x40}
      - {series: 'godwit_outcomes_total{status="delivered",instance="ill"}', values: 7x40}
      - {series: 'godwit_outcomes_total{status="deferred",instance="well"}', values: 0+1x40}
      - {series: 'godwit_outcomes_total{status="delivered",instance="well"}', values: 0+1x40}
      - {series: 'zonemta_blacklisted{instance="ill"}', values: 1x40}
      - {series: 'zonemta_blacklisted{instance="well"}', values: 0x40}
      - {series: 'godwit_tenant_paused{cause="bounces",instance="ill"}', values: 1x40}
      - {series: 'godwit_tenant_paused{cause="operator",instance="well"}', values: 1x40}
      - {series: 'godwit_webhook_oldest_seconds{instance="ill"}', values: 601x40}
      - {series: 'godwit_webhook_oldest_seconds{instance="well"}', values: 600x40}
      - {series: 'godwit_certificate_expiry_timestamp_seconds{instance="ill"}', values: 1200000x40}
      - {series: 'godwit_certificate_expiry_timestamp_seconds{instance="well"}', values: 1300000x40}
      - {series: 'godwit_login_failures_total{kind="relay",instance="ill"}', values: 0x20 1x19}
      - {series: 'godwit_login_failures_total{kind="relay",instance="well"}', values: 5x40}
      - {series: 'godwit_login_failures_total{kind="smtp",instance="ill"}', values: 0+20x40}
      - {series: 'godwit_login_failures_total{kind="smtp",instance="well"}', values: 0+5x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="GodwitDown",instance="ill"}', value: 1}
          - {labels: '{alertname="GodwitStoreDown",instance="ill"}', value: 1}
          - {labels: '{alertname="GodwitCannotQueue",instance="ill"}', value: 1}
          - {labels: '{alertname="GodwitZoneBehind",instance="ill"}', value: 1}
          - {labels: '{alertname="GodwitAllDeferred",instance="ill"}', value: 1}
          - {labels: '{alertname="GodwitBlocklisted",instance="ill"}', value: 1}
          - {labels: '{alertname="GodwitTenantStopped",instance="ill"}', value: 1}
          - {labels: '{alertname="GodwitWebhookBehind",instance="ill"}', value: 1}
          - {labels: '{alertname="GodwitCertificateExpires",instance="ill"}', value: 1}
          - {labels: '{alertname="GodwitRelayLoginFails",instance="ill"}', value: 1}
          - {labels: '{alertname="GodwitManyFailedLogins",instance="ill"}', value: 1}
