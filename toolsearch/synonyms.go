package toolsearch

import "strings"

// synonyms has, for each term, the others that programmers use for the same operation or thing.
var synonyms = func() map[string][]string {
	others := map[string][]string{}
	for line := range strings.Lines(`
		get fetch retrieve obtain read load
		search find lookup query
		list enumerate
		show display view
		create make generate build new
		add insert append
		write save store
		update edit modify change set
		delete remove erase drop
		run execute invoke
		start launch begin
		stop end cancel terminate kill
		send post submit
		copy duplicate clone
		move rename
		convert transform
		calculate compute
		check verify validate
		folder directory dir
		image picture photo
		chart graph plot diagram
		url link
		website site webpage
		database db
		repository repo
		document doc
		information info details
		configuration config settings
		email mail
		latest recent newest`) {
		group := termsOf(line)
		for _, term := range group {
			others[term] = append(others[term], group...)
		}
	}
	return others
}()
