# Prometheus rules for `edgeood watch --metrics`, scraped as the job "edgeood".
groups:
  - name: edgeood
    rules:
      - alert: CameraFault
        expr: edgeood_cause{cause!="unfamiliar"} == 1
        for: 1m
        annotations:
          summary: "{{ $labels.camera }} is {{ $labels.cause }}"
      - alert: CameraSilent
        expr: edgeood_camera_up == 0 or time() - edgeood_last_frame_timestamp_seconds > 120
        for: 2m
        annotations:
          summary: "{{ $labels.camera }} gives no frames"
      - alert: CameraOftenFlagged
        expr: rate(edgeood_flagged_frames_total[6h]) / rate(edgeood_frames_total[6h]) > 0.25
        annotations:
          summary: "Over a quarter of {{ $labels.camera }}'s frames are flagged. It may need an update."
      - alert: WatchDown
        expr: up{job="edgeood"} == 0
        for: 2m
        annotations:
          summary: "edgeood watch on {{ $labels.instance }} does not answer"
