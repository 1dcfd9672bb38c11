queuedir = $(localstatedir)/lib/godwit

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) -DGODWIT_QUEUE_DIR='"$(queuedir)"' $(DEPS_CFLAGS)
# libev's watcher macros pun types, and callbacks often ignore an argument.
AM_CFLAGS = -std=c11 -fno-strict-aliasing -Wall -Wextra -Wno-unused-parameter -Wshadow -Wvla \
	-Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wwrite-strings $(MODE_CFLAGS)
ARFLAGS = cr
LDADD = libgodwit.a $(DEPS_LIBS)
EXTRA_DIST = LICENSE
CLEANFILES =

# The programs
# ------------

sbin_PROGRAMS = godwit
godwit_SOURCES = server/main.c

bin_PROGRAMS = godwitctl
godwitctl_SOURCES = \
	server/ctl/act.c server/ctl/cat.c server/ctl/check_bounce.c server/ctl/command.c \
	server/ctl/command.h server/ctl/commands.list server/ctl/completion.c \
	server/ctl/completion.h server/ctl/dashboard.c server/ctl/dashboard.h \
	server/ctl/dkim_key.c server/ctl/filter.c server/ctl/filter.h server/ctl/listing.c \
	server/ctl/listing.h server/ctl/locate.c server/ctl/locate.h server/ctl/main.c \
	server/ctl/nodes.c server/ctl/output.c server/ctl/output.h server/ctl/pause.c \
	server/ctl/progress.c server/ctl/progress.h server/ctl/relay.c server/ctl/relay.h \
	server/ctl/screen.c server/ctl/screen.h server/ctl/search.c server/ctl/settings.c \
	server/ctl/settings.h server/ctl/show.c server/ctl/status.c server/ctl/story.c \
	server/ctl/story.h server/ctl/suppress.c server/ctl/table.c server/ctl/table.h \
	server/ctl/words.c server/ctl/words.h \
	server/ctl/doctor/certificates.c server/ctl/doctor/dns.c server/ctl/doctor/doctor.c \
	server/ctl/doctor/doctor.h server/ctl/doctor/domains.c server/ctl/doctor/sources.c \
	server/ctl/doctor/spf.c server/ctl/doctor/store.c \
	server/ctl/sendmail/header.c server/ctl/sendmail/letter.c server/ctl/sendmail/options.c \
	server/ctl/sendmail/sendmail.c server/ctl/sendmail/sendmail.h \
	server/ctl/sendmail/settings.c server/ctl/sendmail/smtp.c \
	server/ctl/store/body.c server/ctl/store/body.h server/ctl/store/fsck.c \
	server/ctl/store/fsck.h server/ctl/store/fsck_mail.c server/ctl/store/move.c \
	server/ctl/store/move.h server/ctl/store/move_lists.c server/ctl/store/move_mail.c \
	server/ctl/store/move_parcel.c server/ctl/store/move_parcel.h server/ctl/store/site.c \
	server/ctl/store/site.h

server/ctl/%.o tidy/%: AM_CPPFLAGS += -DGODWIT_CONFIG_FILE='"$(pkgsysconfdir)/godwit.toml"' \
	-DGODWIT_SENDMAIL_FILE='"$(pkgsysconfdir)/sendmail.toml"'

noinst_LIBRARIES = libgodwit.a
libgodwit_a_SOURCES = \
	base/alloc.c base/alloc.h base/buf.c base/buf.h base/channel.c base/channel.h \
	base/clock.c base/clock.h base/hex.c base/hex.h base/index.c base/index.h \
	base/json.c base/json.h base/log.c base/log.h base/loop.c base/loop.h \
	base/memo.c base/memo.h base/pace.c base/pace.h base/random.c base/random.h \
	base/span.c base/span.h base/text_file.c base/text_file.h base/wire.c base/wire.h \
	proto/address.c proto/address.h proto/address_list.c proto/address_list.h \
	proto/body_hash.c proto/body_hash.h proto/capabilities.c proto/capabilities.h \
	proto/client_attributes.c proto/client_attributes.h proto/command.c proto/command.h \
	proto/data_decoder.c proto/data_decoder.h proto/date.c proto/date.h \
	proto/dkim.c proto/dkim.h proto/dkim_key.c proto/dkim_key.h \
	proto/dkim_record.c proto/dkim_record.h proto/dmarc.c proto/dmarc.h \
	proto/dot_stuffer.c proto/dot_stuffer.h proto/dsn.c proto/dsn.h \
	proto/dsn_parameters.c proto/dsn_parameters.h proto/failure.c proto/failure.h \
	proto/header.c proto/header.h proto/header_decode.c proto/header_decode.h \
	proto/header_split.c proto/header_split.h proto/keyed_hash.c proto/keyed_hash.h \
	proto/line_length.c proto/line_length.h proto/mail_command.c proto/mail_command.h \
	proto/mail_form.c proto/mail_form.h proto/message_id.c proto/message_id.h \
	proto/mime_library.c proto/mime_library.h \
	proto/msgpack.c proto/msgpack.h proto/outgoing_header.c proto/outgoing_header.h \
	proto/proxy_header.c proto/proxy_header.h proto/reply.c proto/reply.h \
	proto/reply_rule.c proto/reply_rule.h \
	proto/reply_rule_pattern.c proto/reply_rule_pattern.h \
	proto/sasl_client.c proto/sasl_client.h proto/sasl_server.c proto/sasl_server.h \
	proto/size_limiter.c proto/size_limiter.h proto/source_pool.c proto/source_pool.h \
	proto/spf.c proto/spf.h proto/srs.c proto/srs.h proto/sts.c proto/sts.h \
	proto/tag_list.c proto/tag_list.h proto/toml.c proto/toml.h \
	proto/toml_scan.c proto/toml_scan.h proto/toml_tree.c proto/toml_word.c \
	proto/url.c proto/url.h \
	storage/backend.h storage/bson_json.c storage/bson_json.h storage/collector.c \
	storage/envelope.c storage/envelope.h storage/envelope_encode.c storage/fault.h \
	storage/inventory.c storage/inventory.h storage/inventory_backend.h \
	storage/node.c storage/node.h storage/op.c storage/op.h storage/query.c storage/query.h \
	storage/search.c storage/steering.c storage/steering.h storage/store.c storage/store.h \
	storage/tally.c \
	storage/embedded/bodies.c storage/embedded/embedded.h storage/embedded/inventory.c \
	storage/embedded/open.c storage/embedded/read.c storage/embedded/records.c \
	storage/embedded/rows.c storage/embedded/sql.c storage/embedded/steer.c \
	storage/embedded/suppressions.c storage/embedded/upkeep.c storage/embedded/wal_file.c \
	storage/embedded/wal_file.h storage/embedded/write.c \
	storage/mongo/claim.c storage/mongo/command.c storage/mongo/connect.c \
	storage/mongo/inventory.c storage/mongo/inventory.h storage/mongo/listing.c \
	storage/mongo/markers.c storage/mongo/mongo.h storage/mongo/nodes.c storage/mongo/query.c \
	storage/mongo/read.c storage/mongo/records.c storage/mongo/remove.c storage/mongo/rows.c \
	storage/mongo/steer.c storage/mongo/steer.h storage/mongo/suppressions.c \
	storage/mongo/sweep.c storage/mongo/values.c storage/mongo/write.c \
	shutdown/child.c shutdown/child.h shutdown/control.h shutdown/drain.c shutdown/drain.h \
	server/call.c server/call.h server/fence.c server/fence.h server/link.c server/link.h \
	server/roles.h server/rule_file.c server/rule_file.h \
	server/admin/action.c server/admin/action.h server/admin/action_routes.c \
	server/admin/admin.c server/admin/admin.h server/admin/census.c server/admin/census.h \
	server/admin/domain_providers.c server/admin/domain_providers.h \
	server/admin/fetch.c server/admin/filter.c server/admin/filter.h \
	server/admin/finder.c server/admin/finder.h server/admin/internals.c \
	server/admin/listing.c server/admin/pause.c server/admin/pause.h server/admin/queued.c \
	server/admin/routes.c server/admin/routes.h server/admin/series.c server/admin/series.h \
	server/admin/show.c server/admin/status.c \
	server/admin/suppression.c server/admin/suppression.h server/admin/suppression_routes.c \
	server/admin/traffic.c server/admin/traffic.h server/admin/view.c server/admin/view.h \
	server/admin/why.c server/admin/why.h \
	server/api/access.c server/api/access.h server/api/api.c server/api/api.h \
	server/api/composing.c server/api/composing.h \
	server/api/credentials.c server/api/credentials.h server/api/exchange.h \
	server/api/form.c server/api/form.h server/api/forward.c server/api/forward.h \
	server/api/http.c server/api/http.h server/api/idempotency.c server/api/idempotency.h \
	server/api/local_routes.c server/api/queue_routes.c \
	server/api/queue_side.c server/api/queue_side.h server/api/reply.c \
	server/api/request.c server/api/request.h \
	server/api/reservation.c server/api/reservation.h server/api/router.c server/api/router.h \
	server/api/send.c server/api/store.c server/api/test_auth.c server/api/test_auth.h \
	server/auth/http_auth.c server/auth/http_auth.h \
	server/auth/password_checker.c server/auth/password_checker.h \
	server/auth/password_file.c server/auth/password_file.h \
	server/auth/penalties.c server/auth/penalties.h \
	server/compose/addresses.c server/compose/compose.c server/compose/compose.h \
	server/compose/composer.h server/compose/content.c server/compose/fields.c \
	server/compose/leaf.c server/compose/part.h server/compose/parts.c \
	server/config/absent.c server/config/bind.c server/config/check.c \
	server/config/config.c server/config/config.h server/config/events.c server/config/file.c \
	server/config/formats.c server/config/formats.h server/config/json.c \
	server/config/layers.c server/config/lookup.c server/config/pack.c \
	server/config/pattern.c server/config/pattern.h server/config/plugin_rules.c \
	server/config/pools.c server/config/print.c server/config/redis.c \
	server/config/reference.c server/config/reference.h \
	server/config/report.c server/config/report.h server/config/rules.c \
	server/config/settings.c server/config/settings.h server/config/stages.h \
	server/config/value.c \
	server/console/console.c \
	server/dkim/key_files.c server/dkim/key_files.h server/dkim/plan.c server/dkim/plan.h \
	server/dkim/signer.c server/dkim/signer.h \
	server/dkim/stored_keys.c server/dkim/stored_keys.h \
	server/event/consumers.c server/event/consumers.h \
	server/event/counters.c server/event/counters.h \
	server/event/courier.c server/event/courier.h \
	server/event/datagram.c server/event/datagram.h server/event/event.c server/event/event.h \
	server/event/exposition.c server/event/exposition.h \
	server/event/gelf.c server/event/gelf.h server/event/history.c server/event/history.h \
	server/event/history_search.c server/event/history_search.h \
	server/event/last_stop.c server/event/last_stop.h \
	server/event/metrics.c server/event/metrics.h server/event/outbox.c server/event/outbox.h \
	server/event/remote_log.c server/event/remote_log.h \
	server/event/serial.c server/event/serial.h \
	server/event/webhooks.c server/event/webhooks.h \
	server/hook/delivery_view.c server/hook/delivery_view.h \
	server/hook/hook.c server/hook/hook.h \
	server/intake/draft.c server/intake/draft.h server/intake/feed.c server/intake/feed.h \
	server/intake/header_edit.c server/intake/header_edit.h \
	server/intake/manifest.c server/intake/manifest.h \
	server/intake/routing.c server/intake/routing.h \
	server/intake/screening.c server/intake/screening.h \
	server/intake/submission.c server/intake/submission.h \
	server/intake/unqueued.c server/intake/unqueued.h \
	server/intake/upload.c server/intake/upload.h \
	server/lua/analyzer.c server/lua/analyzer.h server/lua/app.c server/lua/headers.c \
	server/lua/helpers.c server/lua/pattern_cost.c server/lua/pattern_cost.h \
	server/lua/plugin.c server/lua/plugin.h server/lua/routes.c server/lua/routes.h \
	server/lua/run.c server/lua/run.h server/lua/sandbox.c \
	server/lua/script.c server/lua/script.h server/lua/values.c server/lua/waits.c \
	server/master/account.c server/master/account.h \
	server/master/children.c server/master/children.h \
	server/master/generation.c server/master/generation.h \
	server/master/guarded_open.c server/master/guarded_open.h \
	server/master/listeners.c server/master/listeners.h \
	server/master/locks.c server/master/locks.h \
	server/master/logging.c server/master/logging.h \
	server/master/master.c server/master/master.h server/master/post.c server/master/post.h \
	server/master/spawn.c server/master/spawn.h \
	server/master/supervisor.c server/master/supervisor.h \
	server/master/upgrade.c server/master/upgrade.h \
	server/net/acceptor.c server/net/acceptor.h \
	server/net/dns_answer.c server/net/dns_answer.h \
	server/net/dns_client.c server/net/dns_client.h \
	server/net/endpoint.c server/net/endpoint.h \
	server/net/http_client.c server/net/http_client.h \
	server/net/http_loop.c server/net/http_loop.h server/net/redis.c server/net/redis.h \
	server/net/redis_link.c server/net/redis_link.h \
	server/net/resolver.c server/net/resolver.h server/net/services.c server/net/services.h \
	server/net/stream.c server/net/stream.h server/net/tls_filter.c server/net/tls_filter.h \
	server/net/trust.c server/net/trust.h \
	server/plugin/built_in.h server/plugin/clamav.c server/plugin/http_config.c \
	server/plugin/image_hashes.c server/plugin/limiter.c \
	server/plugin/limiter_counts.c server/plugin/limiter_counts.h server/plugin/loop_breaker.c \
	server/plugin/mime_walk.c server/plugin/mime_walk.h \
	server/plugin/plugins.c server/plugin/plugins.h server/plugin/rspamd.c \
	server/plugin/scanner.c server/plugin/scanner.h \
	server/plugin/spam_report.c server/plugin/spam_report.h server/plugin/srs.c \
	server/plugin/web_request.c server/plugin/web_request.h \
	server/queue/adoption.c server/queue/adoption.h \
	server/queue/allotment.c server/queue/allotment.h \
	server/queue/aside.c server/queue/aside.h server/queue/attempt.c server/queue/attempt.h \
	server/queue/classify.c server/queue/classify.h \
	server/queue/cluster.c server/queue/cluster.h \
	server/queue/crowding.c server/queue/crowding.h \
	server/queue/delivery.c server/queue/delivery.h \
	server/queue/discover.c server/queue/discover.h server/queue/flow.c server/queue/flow.h \
	server/queue/ingest.c server/queue/ingest.h server/queue/ingest_report.c \
	server/queue/ingest_report.h server/queue/lane.c server/queue/lane.h \
	server/queue/lease.c server/queue/lease.h server/queue/liaison.c server/queue/liaison.h \
	server/queue/message.c server/queue/message.h \
	server/queue/methods.c server/queue/methods.h \
	server/queue/node_methods.c server/queue/node_methods.h \
	server/queue/notice.c server/queue/notice.h server/queue/outcome.c server/queue/outcome.h \
	server/queue/outcome_hooks.c server/queue/outcome_hooks.h \
	server/queue/outcome_report.c server/queue/outcome_report.h \
	server/queue/policies.c server/queue/policies.h \
	server/queue/provider.c server/queue/provider.h server/queue/purge.c server/queue/purge.h \
	server/queue/queue.c server/queue/queue.h server/queue/rate.c server/queue/rate.h \
	server/queue/recall.c server/queue/recall.h server/queue/records.c server/queue/records.h \
	server/queue/schedule.c server/queue/schedule.h \
	server/queue/senders.c server/queue/senders.h \
	server/queue/shaping.c server/queue/shaping.h \
	server/queue/sharing.c server/queue/sharing.h \
	server/queue/sources.c server/queue/sources.h server/queue/turns.c server/queue/turns.h \
	server/queue/upkeep.c server/queue/upkeep.h server/queue/waiting.c server/queue/waiting.h \
	server/queue/warmup.c server/queue/warmup.h \
	server/receiver/access.c server/receiver/access.h server/receiver/client_name.c \
	server/receiver/deadline.c server/receiver/dialogue.c server/receiver/hooks.c \
	server/receiver/login.c server/receiver/message.c server/receiver/proxied.c \
	server/receiver/receiver.c server/receiver/receiver.h \
	server/receiver/recipients.c server/receiver/recipients.h server/receiver/room.c \
	server/receiver/secrets.c server/receiver/secrets.h server/receiver/server_name.c \
	server/receiver/session.c server/receiver/session.h \
	server/receiver/tls.c server/receiver/tls.h server/receiver/transaction.c \
	server/receiver/transcript.c \
	server/sender/address_class.c server/sender/address_class.h server/sender/attempt.h \
	server/sender/attempt_hooks.c server/sender/attempt_hooks.h \
	server/sender/body.c server/sender/body.h \
	server/sender/connection.c server/sender/connection.h \
	server/sender/dane.c server/sender/dane.h \
	server/sender/delivery.c server/sender/delivery.h \
	server/sender/dialer.c server/sender/dialer.h server/sender/ending.c \
	server/sender/handshake.c server/sender/handshake.h \
	server/sender/hook_view.c server/sender/hook_view.h \
	server/sender/http_delivery.c server/sender/http_delivery.h \
	server/sender/lines.c server/sender/lines.h server/sender/pool.c server/sender/pool.h \
	server/sender/result.c server/sender/result.h server/sender/route.c server/sender/route.h \
	server/sender/sender.c server/sender/sender.h server/sender/sending.c \
	server/sender/sts_cache.c server/sender/sts_cache.h \
	server/sender/sts_wait.c server/sender/sts_wait.h \
	server/sender/targets.c server/sender/targets.h server/sender/tls.c server/sender/tls.h \
	server/sender/tls_policy.c server/sender/tls_policy.h \
	server/sender/tls_sessions.c server/sender/tls_sessions.h \
	server/sender/trace.c server/sender/trace.h \
	server/sender/transaction.c server/sender/transaction.h \
	server/store/worker.c server/store/worker.h

nodist_libgodwit_a_SOURCES = reply_rules_built_in.c presets_built_in.c
CLEANFILES += $(nodist_libgodwit_a_SOURCES)
EXTRA_DIST += server/config/presets.toml

# Compiles a data file in, as a span named like the target.
embed = { printf '\043include "base/span.h"\n'; echo 'static const char text[] = {'; \
	od -A n -v -t o1 $< | $(SED) "s/ \([0-7]*\)/'\\\\\1',/g"; echo '};'; \
	echo 'const struct span $(@:.c=) = { text, sizeof text };'; } >$@.new && mv $@.new $@

reply_rules_built_in.c: proto/reply_rules.txt
	$(AM_V_GEN)$(embed)

presets_built_in.c: server/config/presets.toml
	$(AM_V_GEN)$(embed)

# The web console
# ---------------

nodist_libgodwit_a_SOURCES += console_built_in.c

console_files = $(sort $(wildcard $(addprefix $(srcdir)/server/console/*.,css html js svg)))
EXTRA_DIST += $(patsubst $(srcdir)/%,%,$(console_files))
EXTRA_DIST += server/console/jsconfig.json server/console/types.d.ts
CLEANFILES += console.pack

# The folder is named so that a file's removal is noticed.
console.pack: $(console_files) $(srcdir)/server/console
	$(AM_V_GEN)for file in $(console_files); do \
		printf '%s\0' "$${file##*/}" && cat "$$file" && printf '\0' || exit 1; \
	done >$@.new && mv $@.new $@

console_built_in.c: console.pack
	$(AM_V_GEN)$(embed)

lint: lint-console

lint-console:
	tsc -p $(srcdir)/server/console/jsconfig.json

console-screenshot: godwit$(EXEEXT)
	GODWIT='$(abs_builddir)/godwit' $(PYTHON) -B $(srcdir)/t/e2e/console_demo.py \
		--screenshot=$(srcdir)/docs/console.png

.PHONY: lint-console console-screenshot

# Unit tests, and the programs that tests need; see docs/testing.md
# -----------------------------------------------------------------

TESTS = \
	t/unit/address_test t/unit/base_test t/unit/body_hash_test t/unit/channel_test \
	t/unit/client_command_test t/unit/client_identity_test t/unit/command_test \
	t/unit/config_sources_test t/unit/config_table_test t/unit/config_values_test \
	t/unit/data_decoder_test t/unit/dkim_test t/unit/dns_answer_test t/unit/dot_stuffer_test \
	t/unit/dsn_parameters_test t/unit/dsn_test t/unit/endpoint_test t/unit/envelope_test \
	t/unit/header_decode_test t/unit/header_text_test t/unit/memo_test t/unit/mime_walk_test \
	t/unit/outbox_test t/unit/outgoing_header_test t/unit/pattern_cost_test \
	t/unit/policies_test t/unit/reply_rule_test t/unit/reply_test t/unit/sender_records_test \
	t/unit/source_pool_test t/unit/srs_test t/unit/store_test t/unit/stream_test \
	t/unit/sts_test t/unit/targets_test t/unit/toml_cases_test t/unit/toml_test \
	t/unit/url_test t/unit/waiting_test t/unit/wal_file_test

check_PROGRAMS = $(TESTS) t/godwit-faults server/config/reference
check_LIBRARIES = libunit.a
libunit_a_SOURCES = t/unit/unit.c t/unit/unit.h

unit_libs = libunit.a $(LDADD) $(CHECK_LIBS)
t_unit_address_test_LDADD = $(unit_libs)
t_unit_base_test_LDADD = $(unit_libs)
t_unit_body_hash_test_LDADD = $(unit_libs)
t_unit_channel_test_LDADD = $(unit_libs)
t_unit_client_command_test_LDADD = $(unit_libs)
t_unit_client_identity_test_LDADD = $(unit_libs)
t_unit_command_test_LDADD = $(unit_libs)
t_unit_config_sources_test_LDADD = $(unit_libs)
t_unit_config_table_test_LDADD = $(unit_libs)
t_unit_config_values_test_LDADD = $(unit_libs)
t_unit_data_decoder_test_LDADD = $(unit_libs)
t_unit_dkim_test_LDADD = $(unit_libs)
t_unit_dns_answer_test_LDADD = $(unit_libs)
t_unit_dot_stuffer_test_LDADD = $(unit_libs)
t_unit_dsn_parameters_test_LDADD = $(unit_libs)
t_unit_dsn_test_LDADD = $(unit_libs)
t_unit_endpoint_test_LDADD = $(unit_libs)
t_unit_envelope_test_LDADD = $(unit_libs)
t_unit_header_decode_test_LDADD = $(unit_libs)
t_unit_header_text_test_LDADD = $(unit_libs)
t_unit_memo_test_LDADD = $(unit_libs)
t_unit_mime_walk_test_LDADD = $(unit_libs)
t_unit_outbox_test_LDADD = $(unit_libs)
t_unit_outgoing_header_test_LDADD = $(unit_libs)
t_unit_pattern_cost_test_LDADD = $(unit_libs)
t_unit_policies_test_LDADD = $(unit_libs)
t_unit_reply_rule_test_LDADD = $(unit_libs)
t_unit_reply_test_LDADD = $(unit_libs)
t_unit_sender_records_test_LDADD = $(unit_libs)
t_unit_source_pool_test_LDADD = $(unit_libs)
t_unit_srs_test_LDADD = $(unit_libs)
t_unit_store_test_LDADD = $(unit_libs)
t_unit_stream_test_LDADD = $(unit_libs)
t_unit_sts_test_LDADD = $(unit_libs)
t_unit_targets_test_LDADD = $(unit_libs)
t_unit_toml_cases_test_LDADD = $(unit_libs)
t_unit_toml_test_LDADD = $(unit_libs)
t_unit_url_test_LDADD = $(unit_libs)
t_unit_waiting_test_LDADD = $(unit_libs)
t_unit_wal_file_test_LDADD = $(unit_libs)

config_fixture = t/unit/config_fixture.c t/unit/config_fixture.h
t_unit_config_sources_test_SOURCES = t/unit/config_sources_test.c $(config_fixture)
t_unit_config_values_test_SOURCES = t/unit/config_values_test.c $(config_fixture)
t_unit_config_table_test_SOURCES = t/unit/config_table_test.c $(config_fixture)

# godwit with fault points: the files that use storage/fault.h, built again, ahead of the library.
t_godwit_faults_CPPFLAGS = $(AM_CPPFLAGS) -DGODWIT_FAULTS
t_godwit_faults_SOURCES = \
	storage/store.c storage/embedded/upkeep.c storage/embedded/write.c storage/mongo/markers.c \
	storage/mongo/write.c server/main.c server/intake/upload.c server/queue/lease.c \
	server/queue/upkeep.c t/faults.c

# Every step of the store passes through store.c, so the rest needs no second build.
check_PROGRAMS += t/godwitctl-faults
t_godwitctl_faults_CPPFLAGS = $(t_godwit_faults_CPPFLAGS)
t_godwitctl_faults_SOURCES = t/faults.c storage/store.c
t_godwitctl_faults_LDADD = $(godwitctl_OBJECTS) $(LDADD)
t_godwitctl_faults_DEPENDENCIES = $(godwitctl_OBJECTS) libgodwit.a

server_config_reference_SOURCES = server/config/reference_main.c

update-docs: server/config/reference
	server/config/reference < $(srcdir)/docs/configuration.md > configuration.md.new
	mv configuration.md.new $(srcdir)/docs/configuration.md

.PHONY: update-docs

# End-to-end tests and linters
# ----------------------------

EXTRA_DIST += t/e2e .clang-format .clang-tidy .flake8
AM_DISTCHECK_CONFIGURE_FLAGS = E2E_FLAGS='-m smoke'

PYTEST = GODWIT='$(abs_builddir)/godwit' GODWIT_FAULTS='$(abs_builddir)/t/godwit-faults' \
	$(PYTHON) -B -m pytest

check-local: check-TESTS
	@$(MAKE) $(AM_MAKEFLAGS) check-e2e

check-unit: $(check_LIBRARIES)
	@$(MAKE) $(AM_MAKEFLAGS) check-TESTS

check-e2e: all $(check_PROGRAMS)
	$(PYTEST) $(E2E_FLAGS) $(srcdir)/t/e2e

check-rpm: rpm
	GODWIT_RPMS='$(abs_builddir)/rpm' $(PYTEST) -m rpm $(srcdir)/t/e2e/test_rpm.py

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +

c_files = $(sort $(shell cd $(srcdir) && find base proto server shutdown storage t -name '*.[ch]'))
TIDY_FILES = $(filter %.c,$(c_files))

lint: lint-format lint-shell lint-python lint-man tidy

lint-format:
	$(AM_V_at)cd $(srcdir) && clang-format --dry-run --Werror $(c_files)

lint-shell: packaging/godwit.init
	shellcheck $(srcdir)/bootstrap $(wildcard $(srcdir)/.ci/run) packaging/godwit.init \
		$(srcdir)/packaging/completion/godwitctl $(srcdir)/t/fuzz/run $(srcdir)/t/interop/run

lint-python:
	cd $(srcdir) && flake8 t
	mypy --strict --ignore-missing-imports $(srcdir)/t/e2e/harness

lint-man: $(man_MANS)
	mandoc -T lint -W warning $(man_MANS)

tidy: $(addprefix tidy/,$(TIDY_FILES))

tidy/%:
	$(AM_V_at)clang-tidy --quiet $(srcdir)/$* -- -std=c11 $(DEFS) $(AM_CPPFLAGS) $(CHECK_CFLAGS) \
		-DGODWIT_FAULTS -fno-caret-diagnostics

.PHONY: check-unit check-e2e check-rpm lint lint-format lint-shell lint-python lint-man tidy

chaos: all t/godwit-faults
	GODWIT_FAULTS='$(abs_builddir)/t/godwit-faults' $(PYTHON) -B $(srcdir)/t/e2e/chaos.py $(CHAOS_FLAGS)

.PHONY: chaos

cluster-chaos: all t/godwit-faults
	GODWIT_FAULTS='$(abs_builddir)/t/godwit-faults' $(PYTHON) -B $(srcdir)/t/e2e/cluster_chaos.py \
		$(CHAOS_FLAGS)

.PHONY: cluster-chaos

# Against the real ZoneMTA.
EXTRA_DIST += t/interop

interop: godwit
	GODWIT='$(abs_builddir)/godwit' PYTHON='$(PYTHON)' $(srcdir)/t/interop/run $(INTEROP_FLAGS)

.PHONY: interop

# Fuzzing; see docs/testing.md
# ----------------------------

FUZZ_CC = clang
FUZZ_SECONDS = 3
FUZZ_SEED = 1
FUZZ_TARGETS = $(notdir $(wildcard $(srcdir)/t/fuzz/seeds/*))
fuzz_flags = -g -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
fuzzed_patterns = base/%.c proto/%.c storage/op.c storage/envelope%.c storage/envelope.c \
	storage/bson_json.c server/link.c server/compose/%.c server/net/dns_answer.c \
	server/net/endpoint.c \
	storage/query.c server/admin/filter.c server/admin/finder.c server/admin/routes.c \
	server/admin/view.c server/api/access.c server/api/credentials.c server/api/form.c \
	server/api/http.c server/api/reply.c server/api/request.c server/auth/password_file.c \
	server/config/formats.c server/event/history%.c server/event/history.c \
	server/event/outbox.c server/event/serial.c server/plugin/mime_walk.c \
	server/config/config.c storage/search.c
# A target supplies only as much of the rest of godwit as it reaches. To reach more is a crash.
fuzz_flags += -no-pie -Wl,--unresolved-symbols=ignore-all -Wno-unused-command-line-argument
fuzzed_objects = $(patsubst %.c,fuzzers/objects/%.o,t/fuzz/fuzz.c reply_rules_built_in.c \
	$(filter $(fuzzed_patterns),$(libgodwit_a_SOURCES)))
EXTRA_DIST += t/fuzz

fuzzers/objects/%.o: %.c
	@$(MKDIR_P) $(@D)
	$(AM_V_CC)$(FUZZ_CC) -std=c11 $(AM_CPPFLAGS) $(fuzz_flags) -fsanitize=fuzzer-no-link -MMD -MP \
		-c -o $@ $<

fuzzers/fuzzed.a: $(fuzzed_objects)
	$(AM_V_AR)rm -f $@ && $(AR) crs $@ $^

fuzzers/%.fuzzer: fuzzers/objects/t/fuzz/%.o fuzzers/fuzzed.a
	$(AM_V_CCLD)$(FUZZ_CC) $(fuzz_flags) -fsanitize=fuzzer -o $@ $^ $(DEPS_LIBS)

fuzz: $(addprefix fuzz/,$(FUZZ_TARGETS))

fuzz/%: fuzzers/%.fuzzer
	$(AM_V_at)$(srcdir)/t/fuzz/run $(FUZZ_SECONDS) $(FUZZ_SEED) $< $(srcdir)/t/fuzz/seeds/$*

-include $(wildcard $(fuzzed_objects:.o=.d) fuzzers/objects/t/fuzz/*.d)
.PRECIOUS: fuzzers/%.fuzzer fuzzers/objects/%.o
.PHONY: fuzz

# Benchmarks; see docs/performance.md
# -----------------------------------

bench_tools = t/bench/load t/bench/sink
bench_scripts = t/bench/backlog.py t/bench/bench.py t/bench/ledger.py t/bench/meter.py \
	t/bench/rig.py t/bench/soak.py t/bench/stalls.py t/bench/steering.py t/bench/table.py \
	t/bench/workloads.py

EXTRA_PROGRAMS = t/bench/load t/bench/sink
t_bench_load_SOURCES = t/bench/load.c t/bench/tool.c t/bench/tool.h
t_bench_sink_SOURCES = t/bench/sink.c t/bench/tool.c t/bench/tool.h
EXTRA_DIST += $(bench_scripts)
CLEANFILES += $(bench_tools)

bench: godwit godwitctl $(bench_tools)
	PYTHONPATH='$(abs_srcdir)/t/e2e' $(PYTHON) -B $(srcdir)/t/bench/bench.py \
		--build='$(abs_builddir)' $(BENCH_FLAGS)

lint: lint-bench

lint-bench:
	MYPYPATH=$(srcdir)/t/e2e mypy --strict --ignore-missing-imports $(srcdir)/t/bench

.PHONY: bench lint-bench

soak: godwit $(bench_tools)
	PYTHONPATH='$(abs_srcdir)/t/e2e' $(PYTHON) -B $(srcdir)/t/bench/soak.py \
		--build='$(abs_builddir)' $(SOAK_FLAGS)

.PHONY: soak

# What is installed beside the programs, and the RPM; see docs/install.md
# -----------------------------------------------------------------------

pkgsysconfdir = $(sysconfdir)/godwit
logdir = $(localstatedir)/log/godwit
# On Red Hat's systems init.d is a link, and chkconfig cannot be installed if a folder has its place.
red_hat_marks = $(wildcard $(sysconfdir)/redhat-release $(sysconfdir)/rc.d/init.d)
initdir = $(sysconfdir)/$(if $(red_hat_marks),rc.d/)init.d
logrotatedir = $(sysconfdir)/logrotate.d
unitdir = $(prefix)/lib/systemd/system

man_MANS = docs/godwitctl.1 docs/godwit.8 docs/godwit.toml.5
unit_DATA = packaging/godwit.service
doc_DATA = packaging/godwit.toml $(wildcard $(srcdir)/README.md $(srcdir)/docs/*.md)
dist_doc_DATA = docs/console.png docs/openapi.yaml proto/reply_rules.txt
noinst_DATA = packaging/godwit.init packaging/godwit.logrotate

filled_in = $(man_MANS) $(unit_DATA) $(noinst_DATA) packaging/godwit.toml
EXTRA_DIST += bootstrap $(filled_in:=.in) packaging/godwit.spec packaging/godwit.rpmlintrc
EXTRA_DIST += $(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/docs/*.md))
CLEANFILES += $(filled_in) packaging/paths.sed

path_names = sbindir sysconfdir pkgsysconfdir localstatedir queuedir logdir initdir unitdir docdir

# Rewritten only when a path changes, as with make install unitdir=...
packaging/paths.sed: FORCE
	@$(MKDIR_P) packaging docs
	@paths=$$(printf '%s\n' $(foreach name,$(path_names),'s|[@]$(name)[@]|$($(name))|g')); \
		test "$$paths" = "$$(cat $@ 2>/dev/null)" || echo "$$paths" >$@

$(filled_in): %: %.in packaging/paths.sed
	$(AM_V_GEN)$(SED) -f packaging/paths.sed $< >$@

# $(call install_setting,MODE,FROM,TO) and its opposite both spare what an operator has edited.
install_setting = test -e '$(DESTDIR)$(3)' || $(INSTALL) -m $(1) $(2) '$(DESTDIR)$(3)'
uninstall_setting = ! cmp -s $(1) '$(DESTDIR)$(2)' || rm -f '$(DESTDIR)$(2)'

install-data-local: $(filled_in)
	$(MKDIR_P) '$(DESTDIR)$(pkgsysconfdir)' '$(DESTDIR)$(initdir)' '$(DESTDIR)$(logrotatedir)' \
		'$(DESTDIR)$(logdir)' '$(DESTDIR)$(dir $(queuedir))'
	$(INSTALL_SCRIPT) packaging/godwit.init '$(DESTDIR)$(initdir)/godwit'
	$(call install_setting,640,packaging/godwit.toml,$(pkgsysconfdir)/godwit.toml)
	$(call install_setting,644,packaging/godwit.logrotate,$(logrotatedir)/godwit)

# Names under which godwitctl runs one command.
ctl_links = check-bounce godwit-sendmail

install-exec-hook:
	cd '$(DESTDIR)$(bindir)' && rm -f $(ctl_links) && \
		for name in $(ctl_links); do $(LN_S) godwitctl $$name || exit 1; done

install-data-hook:
	cd '$(DESTDIR)$(man1dir)' && rm -f $(ctl_links:=.1) && \
		for name in $(ctl_links); do $(LN_S) godwitctl.1 $$name.1 || exit 1; done

uninstall-local: $(filled_in)
	rm -f '$(DESTDIR)$(initdir)/godwit' \
		$(foreach name,$(ctl_links),'$(DESTDIR)$(bindir)/$(name)' '$(DESTDIR)$(man1dir)/$(name).1')
	$(call uninstall_setting,packaging/godwit.toml,$(pkgsysconfdir)/godwit.toml)
	$(call uninstall_setting,packaging/godwit.logrotate,$(logrotatedir)/godwit)

bashcompletiondir = $(datadir)/bash-completion/completions
zshcompletiondir = $(datadir)/zsh/site-functions
dist_bashcompletion_DATA = packaging/completion/godwitctl
dist_zshcompletion_DATA = packaging/completion/_godwitctl

lua_examples = examples/plugins/auth.lua examples/plugins/dkim-service.lua \
	examples/plugins/tenant-routing.lua
plugin_examplesdir = $(docdir)/examples/plugins
dist_plugin_examples_DATA = $(lua_examples)

lint: lint-lua

lint-lua:
	cd $(srcdir) && luacheck --quiet --std lua54 --read-globals app --max-line-length 100 \
		-- $(lua_examples)

.PHONY: lint-lua

# Where rpm does not manage the system, it cannot see that the libraries are installed.
rpm: dist
	rm -rf rpm
	MAKEFLAGS= rpmbuild -ta --define '_topdir $(abs_builddir)/rpm' $(RPMBUILD_FLAGS) \
		$$(rpm -q --quiet rpm || echo --nodeps) $(distdir).tar.gz

clean-local:
	rm -rf rpm fuzzers .mypy_cache

.PHONY: FORCE rpm

