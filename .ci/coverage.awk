# Reads a Go cover profile, prints each package's coverage, and fails if the root
# package, or its mechanisms taken together, are under min per cent.

# A block is listed once for each test binary, and is covered if any of them ran it.
NR > 1 {
	statements[$1] = $2
	runs[$1] += $3
}

function add(group, block) {
	total[group] += statements[block]
	if (runs[block] > 0) covered[group] += statements[block]
}

function percent(group) { return total[group] ? 100 * covered[group] / total[group] : 0 }

END {
	for (block in statements) {
		package = block
		sub(/\/[^\/]*$/, "", package)
		add(package, block)
		if (package != root) add("mechanisms", block)
	}
	for (group in total)
		if (group != root && group != "mechanisms")
			printf "%-26s %5.1f%%\n", substr(group, length(root) + 2), percent(group) | "sort"
	close("sort")
	printf "Root package %.1f%%, mechanisms %.1f%%; each needs %d%%.\n", percent(root), percent("mechanisms"), min
	exit (percent(root) < min || percent("mechanisms") < min)
}
