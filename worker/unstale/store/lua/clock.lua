-- Returns the shard's time. It is a script because a Cluster client cannot send a plain TIME to the node of a key.
return now()
