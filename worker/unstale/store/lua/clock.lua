-- A script, since a Cluster client cannot route TIME by key.
return now()
