# An example. Put your own map here, and give the same one to the site.
apiVersion: v1
kind: ConfigMap
metadata:
  name: unstale-map
data:
  unstale.toml: |
    [routes."/posts/{slug}"]
    reads = ["select title, body from posts where slug = :slug"]
