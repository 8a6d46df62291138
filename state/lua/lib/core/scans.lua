-- Loops over users' data, within the budget. `pages(cursor)` gives the next cursor ('0' at the end) and some items.
-- An item is an id or a step. As with SCAN, it may be visited twice.
local budget = require('lib.core.budget')
local call = require('lib.core.call')
local cursors = require('lib.core.cursors')
local steps = require('lib.steps.steps')

local scans = {}

-- The pages of a set.
function scans.members(set)
  return function(cursor)
    budget.spend(2)
    return cursors.scan('SSCAN', set, cursor, 'COUNT', 20)
  end
end

-- The rest of a page is kept by name, since reading it again could spend every later budget on the same items.
local function keep_rest(state, items, first)
  state.left, state.of_steps = {}, type(items[first]) == 'table'
  for at = first, #items do
    state.left[at - first + 1] = state.of_steps and steps.ref(items[at]) or items[at]
  end
end

local function take_rest(state)
  local items = {}
  for _, name in ipairs(state.left) do
    items[#items + 1] = not state.of_steps and name or steps.at(name)
  end
  state.left = nil
  budget.spend(#items)
  return items
end

-- Visit the items that `state` has not come to. Returns true at the end, and the first thing that `visit` returns.
---@return boolean finished, any found
function scans.visit(state, pages, visit)
  while state.left or state.cursor ~= '0' do
    local items
    if state.cursor and budget.is_spent() then return false end
    if state.left then
      items = take_rest(state)
    else
      state.cursor, items = pages(state.cursor or '0')
    end
    for at, item in ipairs(items) do
      if budget.is_spent() then
        keep_rest(state, items, at)
        return false
      end
      local found = visit(item)
      if found then return true, found end
    end
  end
  return true
end

-- The same, over as many sends of this call as it takes. `name` is the scan's place in the bookmark.
function scans.complete(name, pages, visit)
  local state = call.bookmark[name] or {}
  call.bookmark[name] = state
  local finished, found = scans.visit(state, pages, visit)
  if not finished then call.again() end
  if found then call.bookmark[name] = nil end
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
