apiVersion: 1
providers:
  - name: longhaul
    type: file
    options: {path: /etc/longhaul/dashboards}
