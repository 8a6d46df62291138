-- Loops over users' data, within the budget. `pages(cursor)` gives the next cursor ('0' at the end) and some items.
-- An item is an id or a step. As with SCAN, it may be visited twice.
local budget = require('lib.core.budget')
local call = require('lib.core.call')

local scans = {}

local function name_of(item) return type(item) == 'table' and item.run .. ':' .. item.id or item end

-- The pages of a set.
function scans.members(set)
  return function(cursor)
    budget.spend(2)
    return unpack(redis.call('SSCAN', set, cursor, 'COUNT', 20))
  end
end

-- Visit items from `state.cursor` on. Returns true at the end, and the first thing that `visit` returns, if any.
---@return boolean finished, any found
function scans.visit(state, pages, visit)
  repeat
    local cursor, items = pages(state.cursor or '0')
    for at, item in ipairs(items) do
      if budget.is_spent() then
        -- The page is read again, and must not use up the budget on the same items for ever.
        state.seen = state.seen or {}
        for i = 1, at - 1 do
          state.seen[name_of(items[i])] = true
        end
        return false
      end
      local found = not (state.seen and state.seen[name_of(item)]) and visit(item)
      if found then return true, found end
    end
    state.cursor, state.seen = cursor, nil
  until cursor == '0' or budget.is_spent()
  return state.cursor == '0'
end

-- The same, over as many sends of this call as it takes. `name` is the scan's place in the bookmark.
function scans.complete(name, pages, visit)
  local state = call.bookmark[name] or {}
  if state.cursor == '0' then return end
  call.bookmark[name] = state
  local finished, found = scans.visit(state, pages, visit)
  if not finished then call.again() end
  return found
end

-- Work through a stack, to which `handle(item, push)` may add. Returns the rest as JSON, if there is any.
function scans.work_through(stack, handle)
  local function push(item) stack[#stack + 1] = item end
  while #stack > 0 and not budget.is_spent() do
    handle(table.remove(stack), push)
  end
  return #stack > 0 and cjson.encode(stack) or nil
end

return scans
