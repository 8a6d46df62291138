#!lua flags=allow-oom
-- Take some runs and sessions out of the log of what operators did. A bulk action stays while it has other runs.
local actions = require('lib.core.actions')
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local keys = require('declared.keys')

-- Returns a run that is left in the list.
local function unlist(bulk, ids, is_erased)
  local list, gone = keys.action_runs(bulk), ids
  local size = redis.call('ZCARD', list)
  budget.spend(1 + math.min(size, #ids) / 10)
  if size < #ids then
    gone = {}
    for _, id in ipairs(redis.call('ZRANGE', list, 0, -1)) do
      gone[#gone + 1] = is_erased[id] and id or nil
    end
  end
  local removed = gone[1] and redis.call('ZREM', list, unpack(gone)) or 0
  if removed > 0 then actions.count_listed(-removed) end
  return redis.call('ZRANGE', list, 0, 0)[1]
end

local function forget(member, ids, is_erased)
  local entry, payload = actions.read(member)
  local other_run = entry.bulk and unlist(entry.bulk, ids, is_erased)
  local is_about_them = is_erased[entry.run or '']
  for _, id in ipairs(entry.about or {}) do
    is_about_them = is_about_them or is_erased[id]
  end
  if not is_about_them then return end
  redis.call('ZREM', keys.actions(), member)
  if other_run then
    entry.run = other_run
    actions.write(entry, payload)
  elseif entry.bulk then
    actions.drop_list(entry.bulk)
  end
end

---@param args lifecycle.forget_actions
return function(args)
  local is_erased = {}
  for _, id in ipairs(args.ids) do
    is_erased[id] = true
  end
  -- By serial, since a bulk action that is under way replaces its member, and a scan could miss that.
  repeat
    local first = call.bookmark.serial and '(' .. call.bookmark.serial or '-inf'
    local scored = redis.call('ZRANGEBYSCORE', keys.actions(), first, '+inf', 'WITHSCORES', 'LIMIT', 0, 200)
    for i = 1, #scored, 2 do
      -- One damaged entry must not keep a session from being erased.
      pcall(forget, scored[i], args.ids, is_erased)
      call.bookmark.serial = scored[i + 1]
      budget.spend(0.5)
      if budget.is_spent() then call.again() end
    end
  until not scored[1]
end
