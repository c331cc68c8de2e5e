# `make images` builds the context: the static program and the CA roots.
FROM scratch
ARG VERSION
LABEL org.opencontainers.image.title="appbahn-operator" org.opencontainers.image.version="$VERSION"
COPY ca-certificates.crt /etc/ssl/certs/
COPY appbahn-operator /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/appbahn-operator"]
