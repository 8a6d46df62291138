-- A holder is one worker process. Its lease covers all the steps that it runs.
local call = require('lib.core.call')
local clock = require('lib.core.clock')
local keys = require('declared.keys')
local meta = require('lib.core.meta')

local holders = {}

local policies, counts = {}, {}

-- What the holder's code says of the step's handler, if it knows it.
---@param step { handler: string }
---@return Policy?
function holders.policy(step, holder)
  local json = meta.setting(keys.holder(holder), 'can:' .. step.handler)
  if json and not policies[json] then policies[json] = cjson.decode(json) end
  return json and policies[json] or nil
end

function holders.alive() return redis.call('ZRANGEBYSCORE', keys.holders(), clock.now, '+inf') end

-- How many live processes serve a queue and, if one is named, know a handler.
function holders.serving(queue, handler)
  local question = queue .. ' ' .. (handler or '')
  if counts[question] then return counts[question] end
  counts[question] = 0
  for _, holder in ipairs(holders.alive()) do
    local serves, knows = unpack(redis.call('HMGET', keys.holder(holder), 'queue:' .. queue, 'can:' .. (handler or '')))
    if serves and (knows or not handler) then counts[question] = counts[question] + 1 end
  end
  return counts[question]
end

-- Of the channel that a process keeps open for as long as it lives. Nothing if the server will not say.
---@return integer?
function holders.subscribers(holder)
  local _, count = unpack(redis.pcall('PUBSUB', call.layout and 'SHARDNUMSUB' or 'NUMSUB', keys.halt(holder)))
  return count
end

-- At its worker's last beat. One that is too busy to subscribe again must not pass for dead.
function holders.was_subscribed(holder) return redis.call('HEXISTS', keys.holder(holder), 'subscribed') == 1 end

function holders.note_subscription(holder)
  if (holders.subscribers(holder) or 0) == 0 then return redis.call('HDEL', keys.holder(holder), 'subscribed') end
  redis.call('HSETNX', keys.holder(holder), 'subscribed', 1)
end

local awaited
-- The MCP server for which a live process cannot run the step's agent yet. The step may be a call of one of its tools.
-- The server is '' if the process has left the agent out.
---@param step Step
---@return string? server, string? why
function holders.awaited_server(step)
  if not awaited then
    awaited = {}
    for _, holder in ipairs(holders.alive()) do
      ---@type Awaited[]
      local own = cjson.decode(redis.call('HGET', keys.holder(holder), 'awaited') or '[]')
      for _, each in ipairs(own) do
        awaited[each.agent] = each
      end
    end
  end
  local kind, path = string.match(step.handler, '^(%a+):(.*)$')
  local found = awaited[kind == 'agent' and path or kind ~= 'notice' and string.match(path or '', '^(.*)/') or ''] or {}
  return found.server, found.why
end

return holders
