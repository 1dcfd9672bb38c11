# Debian's rpm lacks the systemd macros; there the scriptlets fall back on the init script.
%{!?_unitdir:%global _unitdir %{_prefix}/lib/systemd/system}
%bcond_with werror
%global install_dirs initdir=%{_initddir} unitdir=%{_unitdir} docdir=%{_docdir}/%{name}

Name:           godwit
Version:        0.1.0
Release:        1%{?dist}
Summary:        Outbound SMTP relay with a durable queue
License:        MIT
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  gcc
BuildRequires:  libev-devel
BuildRequires:  make
BuildRequires:  pkgconfig(check) >= 0.15
BuildRequires:  pkgconfig(gmime-3.0)
BuildRequires:  pkgconfig(hiredis) >= 0.14
BuildRequires:  pkgconfig(jansson) >= 2.13
BuildRequires:  pkgconfig(libcares) >= 1.17
BuildRequires:  pkgconfig(libidn2)
BuildRequires:  pkgconfig(libpcre2-8)
BuildRequires:  pkgconfig(libcurl)
BuildRequires:  pkgconfig(libmicrohttpd) >= 0.9.72
BuildRequires:  pkgconfig(libseccomp) >= 2.5
BuildRequires:  pkgconfig(libxcrypt)
BuildRequires:  pkgconfig(lua) >= 5.4
BuildRequires:  (pkgconfig(mongoc2) or pkgconfig(libmongoc-1.0) >= 1.23)
BuildRequires:  pkgconfig(openssl) >= 3.0
BuildRequires:  pkgconfig(sqlite3) >= 3.34
BuildRequires:  pkgconfig(libzstd)
BuildRequires:  pkgconfig(zlib)
BuildRequires:  systemd-rpm-macros
Requires(pre):  shadow-utils
Requires(post): %{_sbindir}/alternatives
Requires(preun): %{_sbindir}/alternatives
# systemctl enable calls it for a service that also has an init script.
Requires:       chkconfig
Requires:       util-linux
Recommends:     logrotate
Provides:       MTA
Provides:       group(godwit)
Provides:       user(godwit)
%{?systemd_ordering}

%description
godwit takes mail over SMTP, keeps it in a durable queue and delivers it.
The queue is in an embedded store, or in MongoDB in ZoneMTA's format.

%prep
%autosetup

%build
%configure --disable-silent-rules %{?with_werror:--enable-werror}
%make_build %{install_dirs}

%install
%make_install %{install_dirs}
install -d %{buildroot}%{_localstatedir}/lib/godwit %{buildroot}%{_prefix}/lib
touch %{buildroot}%{_sbindir}/sendmail %{buildroot}%{_prefix}/lib/sendmail \
    %{buildroot}%{_bindir}/mailq %{buildroot}%{_bindir}/newaliases

%check
%make_build check-unit

%pre
getent group godwit >/dev/null || groupadd --system godwit
getent passwd godwit >/dev/null || useradd --system --gid godwit \
    --home-dir %{_localstatedir}/lib/godwit --shell /sbin/nologin \
    --comment "godwit mail relay" godwit

%post
%{?systemd_post:%systemd_post godwit.service godwit-spool.service}
# Any other mail server has a higher priority, and stays in charge until the operator switches.
%{_sbindir}/alternatives --install %{_sbindir}/sendmail mta %{_bindir}/godwit-sendmail 5 \
    --slave %{_prefix}/lib/sendmail mta-sendmail %{_bindir}/godwit-sendmail \
    --slave %{_bindir}/mailq mta-mailq %{_bindir}/godwitctl \
    --slave %{_bindir}/newaliases mta-newaliases %{_bindir}/godwitctl || :
if [ ! -e %{_prefix}/lib/systemd/systemd ] && [ -x /sbin/chkconfig ]; then
    /sbin/chkconfig --add godwit || :
fi

%preun
%{?systemd_preun:%systemd_preun godwit.service godwit-spool.service}
if [ "$1" -eq 0 ]; then
    %{_initddir}/godwit stop >/dev/null 2>&1 || :
    %{_initddir}/godwit-spool stop >/dev/null 2>&1 || :
    %{_sbindir}/alternatives --remove mta %{_bindir}/godwit-sendmail || :
    [ ! -x /sbin/chkconfig ] || /sbin/chkconfig --del godwit >/dev/null 2>&1 || :
fi

%postun
%{?systemd_postun:%systemd_postun godwit.service godwit-spool.service}
# Unlike systemd's own restart, the script leaves the relay running if the configuration is bad.
if [ "$1" -ge 1 ]; then
    [ ! -d /run/systemd/system ] || systemctl daemon-reload || :
    %{_initddir}/godwit condrestart >/dev/null || :
    %{_initddir}/godwit-spool condrestart >/dev/null || :
fi

%files
%license LICENSE
%doc %{_docdir}/%{name}
%{_bindir}/check-bounce
%{_bindir}/godwit-sendmail
%{_bindir}/godwitctl
%{_datadir}/bash-completion/
%{_datadir}/zsh/
%{_sbindir}/godwit
%ghost %attr(0755,root,root) %{_bindir}/mailq
%ghost %attr(0755,root,root) %{_bindir}/newaliases
%ghost %attr(0755,root,root) %{_sbindir}/sendmail
%ghost %attr(0755,root,root) %{_prefix}/lib/sendmail
%{_initddir}/godwit
%{_initddir}/godwit-spool
%{_unitdir}/godwit.service
%{_unitdir}/godwit-spool.service
%{_mandir}/man1/check-bounce.1*
%{_mandir}/man1/godwit-sendmail.1*
%{_mandir}/man1/godwitctl.1*
%{_mandir}/man5/godwit.toml.5*
%{_mandir}/man8/godwit.8*
%dir %{_sysconfdir}/godwit
%config(noreplace) %attr(0640,root,root) %{_sysconfdir}/godwit/godwit.toml
%config(noreplace) %{_sysconfdir}/logrotate.d/godwit
# Only the folders are ours, so queued mail and logs outlive the package, as does the account.
%dir %attr(0700,godwit,godwit) %{_localstatedir}/lib/godwit
%dir %attr(0750,root,root) %{_localstatedir}/log/godwit

%changelog
* Fri Dec 25 2026 The godwit authors - 0.1.0-1
- First package
