#!lua flags=allow-oom
-- Log an action that was done by a client's scripts, which know of no operator.
local actions = require('lib.core.actions')
local keys = require('declared.keys')

---@param args actions.record
return function(args)
  if redis.call('SET', keys.sent(args.token), 1, 'NX', 'EX', 600) then
    actions.log(args.note, args.action, args.run, nil, args.about)
  end
end
