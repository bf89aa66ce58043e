function Link(link)
  -- nbdev links each definition to a hosted repository, and the project names none.
  if link.target:find("^%.?/blob/") then
    return {}
  end
  -- The index notebook is also the README, whose links start above this folder.
  link.target = link.target:gsub("^nbs/", "")
  return link
end
