#!lua flags=allow-oom
-- Write something, since WAIT covers only what came before its own connection's latest write.
local keys = require('declared.keys')

return function()
  redis.call('HSET', keys.meta(), 'touched', 1)
  redis.call('HDEL', keys.meta(), 'touched')
end
