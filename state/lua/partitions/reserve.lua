#!lua flags=allow-oom
-- At a name's home: reserve it for a partition, unless another has it. Returns the reservation that then stands.
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local names = require('lib.partitions.names')
local replies = require('declared.replies')

---@param args partitions.reserve
---@return Reservation
return function(args)
  local name, key = args.name, keys.reservation(args.name)
  local at, version, since, cut_as = unpack(redis.call('HMGET', key, 'partition', 'version', 'since', 'cut_as'))
  if not at then
    if args.partition == call.partition or names.is_in_use(name) then
      return replies.Reservation({ partition = call.partition })
    end
    cut_as = names.cut_as(name)
    names.set_cut_as(name, nil)
  elseif tonumber(at) ~= args.partition then
    if version ~= args.vacated then
      return replies.Reservation({ partition = tonumber(at) or 0, version = version, since = since, cut_as = cut_as })
    end
    since, cut_as = nil, args.cut_as
  end

  redis.call('DEL', key)
  if args.partition == call.partition then
    names.set_cut_as(name, cut_as)
    return replies.Reservation({ partition = call.partition })
  end
  version = clock.next_stamp()
  since = since or version
  redis.call('HSET', key, 'partition', args.partition, 'version', version, 'since', since)
  if cut_as then redis.call('HSET', key, 'cut_as', cut_as) end
  return replies.Reservation({ partition = args.partition, version = version, since = since, cut_as = cut_as })
end
