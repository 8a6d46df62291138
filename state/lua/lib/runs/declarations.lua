-- Where each handler's runs go, and which notices they cause. The latest process to start decides, and what it declared
-- stands while any live process declares the same. After that a remaining worker's heartbeat puts its own in place.
local budget = require('lib.core.budget')
local holders = require('lib.steps.holders')
local keys = require('declared.keys')

local declarations = {}

-- By handler. An empty text says that it has none.
---@alias Declared { routes: table<string, string>, subscriptions: table<string, string> }

local BATCH = 1000
-- Stands for the runs that no worker knows, which have no subscriptions of their own.
local UNKNOWN = '*'

local function hash_of(kind) return kind == 'routes' and keys.routes() or keys.subscriptions() end

local function write(kind, handler, value)
  if value == '' then return redis.call('HDEL', hash_of(kind), handler) end
  redis.call('HSET', hash_of(kind), handler, value)
end

-- Equal subscriptions must give equal texts.
---@param subscriptions table<string, string>?
local function encode(subscriptions)
  local fields = {}
  for event, handler in pairs(subscriptions or {}) do
    fields[#fields + 1] = cjson.encode(event) .. ':' .. cjson.encode(handler)
  end
  table.sort(fields)
  return fields[1] and '{' .. table.concat(fields, ',') .. '}' or ''
end

---@param catalog CatalogFields[]
function declarations.register(holder, catalog)
  local routes, subscriptions, for_unknown = {}, {}, nil
  for _, entry in ipairs(catalog) do
    routes[entry.handler], subscriptions[entry.handler] = entry.queue or '', encode(entry.subscriptions)
    write('routes', entry.handler, routes[entry.handler])
    write('subscriptions', entry.handler, subscriptions[entry.handler])
    for_unknown = for_unknown or entry.subscriptions and entry.subscriptions.parked
  end
  subscriptions[UNKNOWN] = encode({ parked = for_unknown })
  -- Another app in the namespace may want it.
  if for_unknown then write('subscriptions', UNKNOWN, subscriptions[UNKNOWN]) end
  redis.call('HSET', keys.holder(holder), 'declares', cjson.encode({ routes = routes, subscriptions = subscriptions }))
end

local decoded = {}
---@return Declared?
local function load(holder)
  local json = redis.call('HGET', keys.holder(holder), 'declares')
  if not json then return end
  -- Most workers of a fleet declare the same.
  if not decoded[json] then
    budget.spend(#json / 1000)
    decoded[json] = cjson.decode(json)
  end
  return decoded[json]
end

-- What is stored, wherever the holder declares something else.
---@param own Declared
local function differences(own)
  local found = {}
  for kind, declared in pairs(own) do
    local handlers = {}
    for handler in pairs(declared) do
      handlers[#handlers + 1] = handler
    end
    for first = 1, #handlers, BATCH do
      local page = { unpack(handlers, first, math.min(first + BATCH - 1, #handlers)) }
      for i, stored in ipairs(redis.call('HMGET', hash_of(kind), unpack(page))) do
        if (stored or '') ~= declared[page[i]] then
          found[{ kind = kind, handler = page[i], stored = stored or '' }] = true
        end
      end
    end
  end
  return found
end

-- Put the holder's declarations in the place of those that no live process makes.
function declarations.follow(holder)
  local own = load(holder)
  local open, asked = own and differences(own) or {}, {}
  if not (own and next(open)) then return end
  for _, other in ipairs(holders.alive()) do
    -- The processes of one worker run one app.
    local worker = redis.call('HGET', keys.holder(other), 'worker') or other
    if not asked[worker] then
      asked[worker] = true
      local theirs = load(other)
      for each in pairs(open) do
        local stands
        if theirs then
          -- Having no notice for unknown runs does not rule out another app's.
          stands = theirs[each.kind][each.handler] == each.stored
            and not (each.handler == UNKNOWN and each.stored == '')
        else
          -- A process of the first release says only which handlers it knows.
          stands = each.handler == UNKNOWN or redis.call('HEXISTS', keys.holder(other), 'can:' .. each.handler) == 1
        end
        if stands then open[each] = nil end
      end
      if not next(open) then return end
    end
  end
  for each in pairs(open) do
    write(each.kind, each.handler, own[each.kind][each.handler])
  end
end

return declarations
