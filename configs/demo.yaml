defaults:
  - loop
  - _self_
  - override disturbance: shove
  - override monitor: latent

horizon: 32
latency_ms: 100
episodes: 20
max_ticks: 110
video_episodes: 3  # How many of the first episodes the video shows
