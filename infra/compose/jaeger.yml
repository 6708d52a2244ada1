# Jaeger with its traces on disk, so that they outlive a restart.
receivers:
  otlp:
    protocols:
      http: {endpoint: "0.0.0.0:4318"}

exporters:
  jaeger_storage_exporter: {trace_storage: disk}

extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          # The only folder that the image's user may write to. It is a volume.
          directories: {keys: /tmp/keys, values: /tmp/values}
          ephemeral: false
  jaeger_query:
    storage: {traces: disk}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
