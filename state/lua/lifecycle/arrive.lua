#!lua flags=allow-oom
-- One stage of a namespace's move, in the first partition of the cluster.
local call = require('lib.core.call')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local movers = require('lib.partitions.movers')
local replies = require('declared.replies')
local writes = require('lib.sessions.writes')

---@param args lifecycle.arrive
---@return Arrival
return function(args)
  local layout, move = meta.layout, redis.call('HGET', keys.meta(), 'move')
  if args.stage == 'begin' and not layout then
    layout, move = call.layout, args.move
    writes.apply(args.page or {})
    redis.call('HSET', keys.meta(), 'format', keys.FORMAT, 'move', move)
    movers.mark()
  elseif args.stage == 'begin' and move == args.move or args.stage == 'take over' then
    layout = movers.take_over() and call.layout or layout
  elseif args.stage == 'finish' and movers.of(layout) == args.turn and move == args.move then
    layout = tostring(call.partitions)
    redis.call('HSET', keys.meta(), 'layout', layout)
    redis.call('HINCRBY', keys.meta(), 'settings', 1)
  end
  return replies.Arrival({ layout = layout, move = move })
end
