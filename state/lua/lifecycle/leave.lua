#!lua flags=allow-oom
-- One stage of a namespace's move, on the server that it leaves. No key is accepted for writing meanwhile, and
-- afterwards its format is unknown, so every release refuses it. Each start and each abort takes the next turn, and
-- only the latest can finish.
local holders = require('lib.steps.holders')
local keys = require('declared.keys')
local meta = require('lib.core.meta')
local replies = require('declared.replies')

---@param args lifecycle.leave
---@return Departure
return function(args)
  local move, origin, accepted, turn =
    unpack(redis.call('HMGET', keys.meta(), 'move', 'origin', 'write_keys_before', 'move_turn'))
  local state = not meta.format and 'empty' or meta.format == 'moved' and 'moved' or accepted and 'moving' or 'here'
  local workers = {}
  if args.stage == 'begin' and state == 'here' then
    if meta.format ~= keys.FORMAT then error('PERDURE_FORMAT ' .. meta.format, 0) end
    for i, holder in ipairs(holders.alive()) do
      workers[i] = redis.call('HGET', keys.holder(holder), 'worker') or holder
    end
    if not (workers[1] or meta.backlog) then
      origin, accepted, state = origin or args.token, meta.write_keys or 'none', 'moving'
      move = origin .. '-' .. args.token
      redis.call('HSET', keys.meta(), 'move', move, 'origin', origin, 'write_keys_before', accepted)
      redis.call('HSET', keys.meta(), 'write_keys', 'moving')
    end
  elseif args.stage == 'finish' and state == 'moving' and tonumber(turn) == args.turn then
    state = 'moved'
    redis.call('HSET', keys.meta(), 'format', 'moved')
  elseif args.stage == 'abort' and state == 'moving' then
    state, turn = 'here', redis.call('HINCRBY', keys.meta(), 'move_turn', 1)
    redis.call('HSET', keys.meta(), 'write_keys', accepted)
    redis.call('HDEL', keys.meta(), 'write_keys_before')
  end
  if args.stage == 'begin' and state == 'moving' then turn = redis.call('HINCRBY', keys.meta(), 'move_turn', 1) end
  return replies.Departure({ state = state, move = move, turn = turn, workers = workers })
end
