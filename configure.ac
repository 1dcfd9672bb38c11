AC_PREREQ([2.69])
AC_INIT([godwit], [0.1.0])
AC_CONFIG_SRCDIR([server/main.c])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
AC_PROG_SED
AC_PROG_MKDIR_P
AC_PROG_LN_S
m4_ifndef([PKG_PROG_PKG_CONFIG],
  [m4_fatal([pkg-config is missing: Debian package pkg-config, Fedora package pkgconf-pkg-config])])
PKG_PROG_PKG_CONFIG

dnl Every missing library is named at the end, so that one round of installing is enough.
missing=
AC_DEFUN([GODWIT_MISSING], [missing="$missing
  $1: Debian package $2, Fedora package $3"])
dnl GODWIT_LIBRARY(VARIABLE, MODULE, DEBIAN-PACKAGE, FEDORA-PACKAGE)
AC_DEFUN([GODWIT_LIBRARY], [PKG_CHECK_MODULES([$1], [$2],
  [DEPS_CFLAGS="$DEPS_CFLAGS $[]$1_CFLAGS" DEPS_LIBS="$DEPS_LIBS $[]$1_LIBS"],
  [GODWIT_MISSING([$2], [$3], [$4])])])

dnl libev ships no pkg-config file.
AC_CHECK_HEADER([ev.h], [AC_CHECK_LIB([ev], [ev_run], [DEPS_LIBS=-lev])])
AS_IF([test -z "$DEPS_LIBS"], [GODWIT_MISSING([libev], [libev-dev], [libev-devel])])
PKG_CHECK_EXISTS([mongoc2], [mongoc_module=mongoc2], [mongoc_module='libmongoc-1.0 >= 1.23'])
GODWIT_LIBRARY([MONGOC], [$mongoc_module], [libmongoc-dev], [mongo-c-driver-devel])
GODWIT_LIBRARY([OPENSSL], [openssl >= 3.0], [libssl-dev], [openssl-devel])
GODWIT_LIBRARY([SQLITE], [sqlite3 >= 3.34], [libsqlite3-dev], [sqlite-devel])
GODWIT_LIBRARY([CARES], [libcares >= 1.17], [libc-ares-dev], [c-ares-devel])
GODWIT_LIBRARY([JANSSON], [jansson >= 2.13], [libjansson-dev], [jansson-devel])
GODWIT_LIBRARY([IDN2], [libidn2], [libidn2-dev], [libidn2-devel])
GODWIT_LIBRARY([PCRE2], [libpcre2-8], [libpcre2-dev], [pcre2-devel])
GODWIT_LIBRARY([ZLIB], [zlib], [zlib1g-dev], [zlib-devel])
GODWIT_LIBRARY([ZSTD], [libzstd], [libzstd-dev], [libzstd-devel])
GODWIT_LIBRARY([CURL], [libcurl >= 7.76], [libcurl4-openssl-dev], [libcurl-devel])
GODWIT_LIBRARY([HIREDIS], [hiredis >= 0.14], [libhiredis-dev], [hiredis-devel])
GODWIT_LIBRARY([MHD], [libmicrohttpd >= 0.9.72], [libmicrohttpd-dev], [libmicrohttpd-devel])
GODWIT_LIBRARY([GMIME], [gmime-3.0 >= 3.2], [libgmime-3.0-dev], [gmime30-devel])
GODWIT_LIBRARY([CRYPT], [libxcrypt], [libcrypt-dev], [libxcrypt-devel])
GODWIT_LIBRARY([SECCOMP], [libseccomp >= 2.5], [libseccomp-dev], [libseccomp-devel])
dnl Debian puts the version in the module's name.
AC_ARG_VAR([LUA_MODULE], [pkg-config's name for the Lua to use, where there are several])
for module in lua5.4 lua5.5; do
  PKG_CHECK_EXISTS([$module], [: "${LUA_MODULE:=$module}"])
done
: "${LUA_MODULE:=lua >= 5.4}"
GODWIT_LIBRARY([LUA], [$LUA_MODULE], [liblua5.4-dev], [lua-devel])
AS_IF([test -n "$missing"], [AC_MSG_ERROR([these libraries are missing:$missing])])

dnl This call has gained an argument within GMime 3.2.
saved_CPPFLAGS=$CPPFLAGS CPPFLAGS="$CPPFLAGS $GMIME_CFLAGS"
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <gmime/gmime.h>]],
    [[g_mime_parser_options_set_warning_callback(NULL, NULL, NULL, NULL);]])],
  [GMIME_DEFINES=-DGMIME_CALLBACK_TAKES_DESTRUCTOR])
CPPFLAGS=$saved_CPPFLAGS DEPS_CFLAGS="$DEPS_CFLAGS $GMIME_DEFINES"

dnl Our warnings are not for other people's headers.
DEPS_CFLAGS=`echo " $DEPS_CFLAGS" | $SED 's/ -I/ -isystem /g'`
AC_SUBST([DEPS_CFLAGS])
AC_SUBST([DEPS_LIBS])

PKG_CHECK_MODULES([CHECK], [check >= 0.15], [have_check=yes], [have_check=no
  AC_MSG_WARN([make check needs Check: Debian package check, Fedora package check-devel])])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])
dnl The distribution's Python comes first, because the tests use its packages.
AC_ARG_VAR([PYTHON], [the Python that runs the end-to-end tests])
AC_PATH_PROG([PYTHON], [python3], [python3], [/usr/bin$PATH_SEPARATOR$PATH])
AC_ARG_VAR([E2E_FLAGS], [pytest's options in make check; by default -n auto --dist loadgroup])
: "${E2E_FLAGS=-n auto --dist loadgroup}"

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [MODE_CFLAGS=-Werror])
AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan])])
AS_IF([test "$enable_sanitizers" = yes], [MODE_CFLAGS="$MODE_CFLAGS -fsanitize=address,undefined \
-fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([MODE_CFLAGS])

dnl Unless told otherwise, a service's settings and data go where the system keeps them. make
dnl decides, so that make install prefix=... stays below that prefix. An installation that has its
dnl settings in /usr/local/etc keeps them there.
AS_IF([test "$sysconfdir $localstatedir" = '${prefix}/etc ${prefix}/var' &&
       test ! -d /usr/local/etc/godwit],
  [sysconfdir='$(filter-out /usr /usr/local,$(prefix))/etc'
   localstatedir='$(filter-out /usr /usr/local,$(prefix))/var'])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
