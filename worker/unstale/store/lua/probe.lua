-- Returns why TIME cannot be used, if it cannot. Like `lease` and `store`, a full Redis refuses it.
return redis.pcall('TIME').err
