-- Paging through a sorted set that is scored by time. A position is a time in 14 digits, ':' and a member. It
-- stays good when that member has gone.
local positions = {}

function positions.of(time, member) return string.format('%014.0f:%s', time, member) end

function positions.member(at) return string.sub(at, 16) end

-- Lua's own `<` follows the server's locale, and sorted sets do not.
function positions.precedes(left, right)
  local first, second = tonumber(string.sub(left, 1, 14)), tonumber(string.sub(right, 1, 14))
  if first and second and first ~= second then return first < second end
  for i = first and second and 15 or 1, math.min(#left, #right) do
    local a, b = string.byte(left, i), string.byte(right, i)
    if a ~= b then return a < b end
  end
  return #left < #right
end

local function range(command, index, first, count)
  local found, scored = {}, redis.call(command, index, first, first + count - 1, 'WITHSCORES')
  for i = 1, #scored, 2 do
    found[#found + 1] = positions.of(scored[i + 1], scored[i])
  end
  return found
end

local function count_before(index, bound)
  local low, high = 0, redis.call('ZCARD', index)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if positions.precedes(range('ZRANGE', index, middle, 1)[1], bound) then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

-- Oldest first.
function positions.after(index, bound, count)
  return range('ZRANGE', index, bound and count_before(index, bound .. ' ') or 0, count)
end

-- Newest first.
function positions.before(index, bound, count)
  return range('ZREVRANGE', index, bound and redis.call('ZCARD', index) - count_before(index, bound) or 0, count)
end

-- The score of the member at a rank, if there is one.
function positions.score(index, rank) return tonumber(redis.call('ZRANGE', index, rank, rank, 'WITHSCORES')[2]) end

return positions
