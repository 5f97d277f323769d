apiVersion: 1
providers:
  - name: cinesr
    type: file
    options: {path: /etc/grafana/dashboards}
