// Package redact removes credentials from text bound for errors, logs and files.
package redact

import "strings"

// URLs returns text with the user information, query and fragment cut from
// every URL in it. net/http quotes the whole URL in its errors, and providers
// put tokens and signatures in the query. A URL with no scheme is known by its
// "?name=". The paths of bots and webhooks are cut where their secret begins.
func URLs(text string) string { return cutQueries(cutAbsolute(text)) }

const nameBytes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.%[]$"

func cutQueries(text string) string {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "?")
		out.WriteString(before)
		switch {
		case !found:
			return out.String()
		case strings.HasPrefix(strings.TrimLeft(rest, nameBytes), "="):
			word := before[strings.LastIndexByte(before, ' ')+1:]
			rest = rest[urlEnd(rest, strings.HasPrefix(word, `"`)):]
		default:
			out.WriteByte('?')
		}
		text = rest
	}
}

func cutAbsolute(text string) string {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "://")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		end := urlEnd(rest, strings.HasSuffix(strings.TrimRight(before, "abcdefghijklmnopqrstuvwxyz"), `"`))
		out.WriteString("://" + withoutSecrets(rest[:end]))
		text = rest[end:]
	}
}

// urlEnd finds the end of a URL. A quoted one may hold spaces and escaped quotes.
func urlEnd(s string, quoted bool) int {
	for i := 0; i < len(s); i++ {
		switch {
		case quoted && s[i] == '\\':
			i++
		case quoted && s[i] == '"', !quoted && s[i] <= ' ':
			return i
		}
	}
	return len(s)
}

func withoutSecrets(url string) string {
	if i := strings.IndexAny(url, "?#"); i >= 0 {
		url = url[:i]
	}
	authority, _, _ := strings.Cut(url, "/")
	host, path := authority[strings.LastIndexByte(authority, '@')+1:], url[len(authority):]
	if strings.HasPrefix(host, "hooks.") { // as Slack's and Zapier's, whose paths have no word that is theirs alone
		return host
	}
	return host + cutPath(path)
}

var secretAfter = [...]string{"/webhooks/", "/webhook/", "/webhookb2/", "/hooks/", "/hook/", "/interactions/", "/bot"}

func cutPath(path string) string {
	for i := range len(path) {
		for _, mark := range &secretAfter {
			rest, found := strings.CutPrefix(path[i:], mark)
			if found && (mark != "/bot" || rest != "" && '0' <= rest[0] && rest[0] <= 'Z') { // and not "/bottles"
				return path[:i+len(mark)]
			}
		}
	}
	return path
}
