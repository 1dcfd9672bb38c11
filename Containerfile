# godwit in a container; see docs/guides/install.md.
ARG BASE=docker.io/library/debian:12-slim

FROM $BASE AS build
COPY . /usr/src/godwit
ARG DEB_BUILD_OPTIONS=nocheck
RUN /usr/src/godwit/bootstrap deb

FROM $BASE
COPY --from=build /usr/src/godwit/build/deb/godwit_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/godwit_*.deb && \
    rm -rf /tmp/godwit_*.deb /var/lib/apt/lists/*
VOLUME /var/lib/godwit
EXPOSE 2525
ENTRYPOINT ["/usr/sbin/godwit", "--config=/etc/godwit/godwit.toml"]
