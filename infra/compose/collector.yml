# Takes the services' spans to Jaeger. To send them elsewhere too, add an exporter.
receivers:
  otlp:
    protocols:
      http: {endpoint: "0.0.0.0:4318"}

processors:
  memory_limiter: {check_interval: 1s, limit_mib: 256}
  batch: {timeout: 1s}

exporters:
  otlphttp: {endpoint: "http://jaeger:4318"}

extensions:
  health_check: {endpoint: "127.0.0.1:13133"}

service:
  extensions: [health_check]
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [otlphttp]}
