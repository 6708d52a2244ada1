# The collector's image has nothing that could run a health check.
FROM busybox:1.37.0-musl AS busybox
FROM otel/opentelemetry-collector:0.140.0
COPY --from=busybox /bin/busybox /bin/wget
