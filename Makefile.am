queuedir = $(localstatedir)/lib/godwit
spooldir = $(localstatedir)/spool/godwit

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) -DGODWIT_QUEUE_DIR='"$(queuedir)"' $(DEPS_CFLAGS)
# libev's watcher macros pun types, and callbacks often ignore an argument.
AM_CFLAGS = -std=c11 -fno-strict-aliasing -Wall -Wextra -Wno-unused-parameter -Wshadow -Wvla \
	-Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wwrite-strings $(MODE_CFLAGS)
# This drops the libraries that are loaded on demand; see base/library.h.
AM_LDFLAGS = -Wl,--as-needed
ARFLAGS = cr
LDADD = libgodwit.a $(DEPS_LIBS)
EXTRA_DIST = LICENSE
CLEANFILES =

# The programs
# ------------

# A file is built because it is there: no list names it.
c_files := $(sort $(shell cd $(srcdir) && find base proto server shutdown storage t -name '*.[ch]'))
EXTRA_DIST += $(c_files)

# $(call sources,PATTERN...) and $(call objects,FOLDER,SOURCES)
sources = $(filter $(1),$(filter %.c,$(c_files)))
objects = $(patsubst %.c,objects/$(1)/%.o,$(2))

objects/plain/%.o: %.c
	@$(MKDIR_P) $(@D)
	$(AM_V_CC)$(COMPILE) -MMD -MP -c -o $@ $<

objects/faults/%.o: %.c
	@$(MKDIR_P) $(@D)
	$(AM_V_CC)$(COMPILE) -DGODWIT_FAULTS -MMD -MP -c -o $@ $<

all_objects = $(foreach kind,plain faults,$(call objects,$(kind),$(call sources,%)))
-include $(wildcard $(all_objects:.o=.d))

sbin_PROGRAMS = godwit
godwit_SOURCES = server/main.c

bin_PROGRAMS = godwitctl
ctl_objects = $(call objects,plain,$(call sources,server/ctl/%))
godwitctl_SOURCES =
# Linked with every library, so that the packaging tools find all that godwit may load. The option
# must follow LDFLAGS, where Fedora has its opposite.
godwitctl_LINK = $(CCLD) $(AM_CFLAGS) $(CFLAGS) $(LDFLAGS) -Wl,--no-as-needed -o $@
godwitctl_LDADD = $(ctl_objects) $(LDADD)
godwitctl_DEPENDENCIES = $(ctl_objects) libgodwit.a
EXTRA_DIST += server/ctl/commands.list server/ipc/routes.list

objects/plain/server/ctl/%.o tidy/%: AM_CPPFLAGS += -DGODWIT_CONFIG_FILE='"$(pkgsysconfdir)/godwit.toml"' \
	-DGODWIT_SENDMAIL_FILE='"$(pkgsysconfdir)/sendmail.toml"' -DGODWIT_SPOOL_DIR='"$(spooldir)"'

noinst_LIBRARIES = libgodwit.a
library_sources = $(filter-out t/% server/ctl/% %/main.c %_main.c,$(call sources,%))
libgodwit_a_SOURCES =
libgodwit_a_LIBADD = $(call objects,plain,$(library_sources))
libgodwit_a_DEPENDENCIES = $(libgodwit_a_LIBADD)

nodist_libgodwit_a_SOURCES = reply_rules_built_in.c presets_built_in.c wildduck_built_in.c
CLEANFILES += $(nodist_libgodwit_a_SOURCES)
EXTRA_DIST += server/config/presets.toml server/plugin/wildduck.lua

# Compiles a data file in, as a span named like the target.
embed = { printf '\043include "base/span.h"\n'; echo 'static const char text[] = {'; \
	od -A n -v -t o1 $< | $(SED) "s/ \([0-7]*\)/'\\\\\1',/g"; echo '};'; \
	echo 'const struct span $(@:.c=) = { text, sizeof text };'; } >$@.new && mv $@.new $@

reply_rules_built_in.c: proto/reply_rules.txt
	$(AM_V_GEN)$(embed)

presets_built_in.c: server/config/presets.toml
	$(AM_V_GEN)$(embed)

wildduck_built_in.c: server/plugin/wildduck.lua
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

# Unit tests, and the programs that tests need; see docs/internals/testing.md
# -----------------------------------------------------------------

# Each t/unit/NAME_test.c becomes t/unit/NAME.test. The other files there serve them all.
unit_tests = $(patsubst %_test.c,%.test,$(call sources,t/unit/%_test.c))
CLEANFILES += $(unit_tests)
.PRECIOUS: objects/plain/%.o t/unit/%.test

# A program that lacks its input exits with 77, which means skipped.
unit/%: t/unit/%.test
	$(AM_V_at)srcdir='$(srcdir)' $< || test $$? = 77

t/unit/%.test: objects/plain/t/unit/%_test.o libunit.a libgodwit.a
	@$(MKDIR_P) $(@D)
	$(AM_V_CCLD)$(LINK) $< libunit.a $(LDADD) $(CHECK_LIBS)

check_LIBRARIES = libunit.a
libunit_a_SOURCES =
libunit_a_LIBADD = $(call objects,plain,$(filter-out %_test.c,$(call sources,t/unit/%)))
libunit_a_DEPENDENCIES = $(libunit_a_LIBADD)

check_PROGRAMS = t/godwit-faults t/godwitctl-faults server/config/reference

# godwit with fault points: the files that use storage/fault.h or its intervals are built again,
# and linked ahead of the library.
fault_sources := $(shell cd $(srcdir) && grep -lE '\<fault_|MARKER_.*_MS' $(library_sources))
fault_objects = $(call objects,faults,t/faults.c t/trespass.c $(fault_sources))
t_godwit_faults_SOURCES =
t_godwit_faults_LDADD = $(godwit_OBJECTS) $(fault_objects) $(LDADD)
t_godwit_faults_DEPENDENCIES = $(godwit_OBJECTS) $(fault_objects) libgodwit.a

# Every step of the store passes through store.c, so the rest needs no second build.
ctl_fault_objects = $(call objects,faults,t/faults.c storage/store.c)
t_godwitctl_faults_SOURCES =
t_godwitctl_faults_LDADD = $(ctl_fault_objects) $(godwitctl_LDADD)
t_godwitctl_faults_DEPENDENCIES = $(ctl_fault_objects) $(godwitctl_DEPENDENCIES)

server_config_reference_SOURCES = server/config/reference_main.c

update-docs: server/config/reference
	server/config/reference < $(srcdir)/docs/reference/settings.md > settings.md.new
	mv settings.md.new $(srcdir)/docs/reference/settings.md

.PHONY: update-docs

# End-to-end tests and linters
# ----------------------------

EXTRA_DIST += t/e2e t/layers.py .clang-format .clang-tidy .flake8
AM_DISTCHECK_CONFIGURE_FLAGS = E2E_FLAGS='-m smoke'

PYTEST = GODWIT='$(abs_builddir)/godwit' GODWIT_FAULTS='$(abs_builddir)/t/godwit-faults' \
	$(PYTHON) -B -m pytest

check-local: check-unit
	@$(MAKE) $(AM_MAKEFLAGS) check-e2e

check-unit: $(unit_tests:t/unit/%.test=unit/%)

check-e2e: all $(check_PROGRAMS) t/unit/store.test
	$(PYTEST) $(E2E_FLAGS) $(srcdir)/t/e2e

check-rpm: rpm
	GODWIT_RPMS='$(abs_builddir)/rpm' $(PYTEST) -m rpm $(srcdir)/t/e2e/packaging/test_rpm.py

lint-deb: deb
	lintian --fail-on error,warning deb/*.changes

check-deb: lint-deb
	GODWIT_DEBS='$(abs_builddir)/deb' $(PYTEST) -m deb $(srcdir)/t/e2e/packaging/test_deb.py

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +

TIDY_FILES = $(filter %.c,$(c_files))

lint: lint-format lint-layers lint-shell lint-python lint-man tidy

lint-format:
	$(AM_V_at)cd $(srcdir) && clang-format --dry-run --Werror $(c_files)

lint-layers:
	$(PYTHON) -B $(srcdir)/t/layers.py $(srcdir)

lint-shell: packaging/godwit.init packaging/godwit-spool.init packaging/finish-install
	shellcheck $(srcdir)/bootstrap $(wildcard $(srcdir)/.ci/run) $^ \
		$(wildcard $(srcdir)/packaging/debian/post*) $(srcdir)/t/debian-root \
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

.PHONY: check-unit check-e2e check-rpm lint lint-format lint-layers lint-shell lint-python
.PHONY: lint-man tidy lint-deb check-deb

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

# Fuzzing; see docs/internals/testing.md
# ----------------------------

FUZZ_CC = clang
FUZZ_SECONDS = 3
FUZZ_SEED = 1
FUZZ_TARGETS = $(notdir $(wildcard $(srcdir)/t/fuzz/seeds/*))
fuzz_flags = -g -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
# No target reaches into these roles, so building them would only take time.
unfuzzed = server/master/% server/receiver/% server/sender/% server/store/%
fuzzed_objects = $(patsubst %.c,fuzzers/objects/%.o,t/fuzz/fuzz.c $(nodist_libgodwit_a_SOURCES) \
	$(filter-out $(unfuzzed),$(library_sources)))
EXTRA_DIST += t/fuzz

fuzzers/objects/%.o: %.c
	@$(MKDIR_P) $(@D)
	$(AM_V_CC)$(FUZZ_CC) -std=c11 $(DEFS) $(AM_CPPFLAGS) $(fuzz_flags) -fsanitize=fuzzer-no-link \
		-MMD -MP -c -o $@ $<

fuzzers/fuzzed.a: $(fuzzed_objects)
	$(AM_V_AR)rm -f $@ && $(AR) crs $@ $^

fuzzers/%.fuzzer: fuzzers/objects/t/fuzz/%.o fuzzers/fuzzed.a
	$(AM_V_CCLD)$(FUZZ_CC) $(fuzz_flags) $(fuzz_link_flags) -fsanitize=fuzzer -o $@ $^ $(DEPS_LIBS)

# This target stands in for the store, and the linker takes its functions before the library's.
fuzzers/history.fuzzer: fuzz_link_flags = -Wl,--allow-multiple-definition

fuzz: $(addprefix fuzz/,$(FUZZ_TARGETS))

fuzz/%: fuzzers/%.fuzzer
	$(AM_V_at)$(srcdir)/t/fuzz/run $(FUZZ_SECONDS) $(FUZZ_SEED) $< $(srcdir)/t/fuzz/seeds/$*

-include $(wildcard $(fuzzed_objects:.o=.d) fuzzers/objects/t/fuzz/*.d)
.PRECIOUS: fuzzers/%.fuzzer fuzzers/objects/%.o
.PHONY: fuzz

# Benchmarks; see docs/internals/performance.md
# -----------------------------------

bench_tools = t/bench/load t/bench/sink
bench_scripts = $(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/t/bench/*.py))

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

# What is installed beside the programs, and the packages; see docs/guides/install.md
# -----------------------------------------------------------------------

pkgsysconfdir = $(sysconfdir)/godwit
logdir = $(localstatedir)/log/godwit
# Neither init nor logrotate looks in /usr/local/etc.
etcdir = $(patsubst /usr/local/etc,/etc,$(sysconfdir))
# On Red Hat's systems init.d is a link, and chkconfig cannot be installed if a folder has its place.
red_hat_marks = $(wildcard $(etcdir)/redhat-release $(etcdir)/rc.d/init.d)
initdir = $(etcdir)/$(if $(red_hat_marks),rc.d/)init.d
logrotatedir = $(etcdir)/logrotate.d
unitdir = $(prefix)/lib/systemd/system

man_MANS = docs/godwitctl.1 docs/godwit.8 docs/godwit.toml.5
unit_DATA = packaging/godwit.service packaging/godwit-spool.service
doc_DATA = packaging/godwit.toml
dist_doc_DATA = proto/reply_rules.txt
# The manual keeps the folders that it has here, so that its links work where it is installed.
manual := $(sort $(shell cd $(srcdir) && find docs -name '*.md' -o -name '*.png' -o -name '*.svg'))
nobase_dist_doc_DATA = README.md CHANGELOG.md docs/openapi.yaml $(manual)
noinst_DATA = packaging/godwit.init packaging/godwit-spool.init \
	packaging/godwit.logrotate packaging/finish-install

filled_in = $(man_MANS) $(unit_DATA) $(noinst_DATA) packaging/godwit.toml
EXTRA_DIST += bootstrap $(filled_in:=.in) packaging/godwit.spec packaging/godwit.rpmlintrc
EXTRA_DIST += packaging/debian Containerfile .dockerignore t/debian-root
CLEANFILES += $(filled_in) packaging/paths.sed

path_names = prefix bindir sbindir sysconfdir pkgsysconfdir localstatedir queuedir logdir initdir \
	spooldir unitdir docdir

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
		'$(DESTDIR)$(logdir)' '$(DESTDIR)$(dir $(queuedir))' '$(DESTDIR)$(dir $(spooldir))'
	$(INSTALL_SCRIPT) packaging/godwit.init '$(DESTDIR)$(initdir)/godwit'
	$(INSTALL_SCRIPT) packaging/godwit-spool.init '$(DESTDIR)$(initdir)/godwit-spool'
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
	@test -n '$(DESTDIR)' || $(SHELL) packaging/finish-install

uninstall-local: $(filled_in)
	rm -f '$(DESTDIR)$(initdir)/godwit' '$(DESTDIR)$(initdir)/godwit-spool' \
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
prometheus_examplesdir = $(docdir)/examples/prometheus
dist_prometheus_examples_DATA = examples/prometheus/alerts.yml
postfix_examplesdir = $(docdir)/examples/postfix
dist_postfix_examples_DATA = examples/postfix/null-client.toml examples/postfix/smarthost.toml \
	examples/postfix/submission.toml examples/postfix/relay-by-sender.toml \
	examples/postfix/several-addresses.toml

lint: lint-lua

lint-lua:
	cd $(srcdir) && luacheck --quiet --std lua54 --read-globals app --max-line-length 100 \
		-- $(lua_examples) server/plugin/wildduck.lua

.PHONY: lint-lua

# Where rpm does not manage the system, it cannot see that the libraries are installed.
rpm: dist
	rm -rf rpm
	MAKEFLAGS= rpmbuild -ta --define '_topdir $(abs_builddir)/rpm' $(RPMBUILD_FLAGS) \
		$$(rpm -q --quiet rpm || echo --nodeps) $(distdir).tar.gz

deb: dist
	rm -rf deb && mkdir deb
	tar -xzf $(distdir).tar.gz -C deb
	cd deb/$(distdir) && cp -R packaging/debian . && \
		env -u MAKEFLAGS -u MAKELEVEL dpkg-buildpackage --build=binary --no-sign

clean-local:
	rm -rf objects rpm deb fuzzers .mypy_cache

.PHONY: FORCE rpm deb

