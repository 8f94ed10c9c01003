package sluicehttp

import (
	"crypto/sha256"
	"encoding/json"
	"regexp"
)

type graphQL struct {
	Query, OperationName string
	Variables            any
}

// graphQLOf returns false if the request cannot be read whole.
func graphQLOf(r *Request) (q graphQL, ok bool) {
	data, whole := r.Peek()
	if mediaType(r.Header) == "application/graphql" {
		return graphQL{Query: string(data)}, whole
	}
	ok = whole && json.Unmarshal(data, &q) == nil && q.Query != ""
	return q, ok
}

// mutationPattern errs towards a mutation: a field of that name may match too.
var mutationPattern = regexp.MustCompile(`(?m)(?:^|\})[\s,\x{FEFF}]*mutation\b`)

func (q graphQL) mutates() bool { return mutationPattern.MatchString(q.Query) }

// shapeOf identifies the requests that may cost the same. The text in variables, such as
// an ID or a cursor, makes no difference. A page size or the length of a list does.
func shapeOf(r *Request) (_ digest, ok bool) {
	q, ok := graphQLOf(r)
	if !ok {
		return digest{}, false
	}
	variables, _ := json.Marshal(withoutText(q.Variables)) // it came from JSON
	return sha256.Sum256(appendGroup(nil, r.URL.Path, q.Query, q.OperationName, string(variables))), true
}

func withoutText(value any) any {
	switch value := value.(type) {
	case string:
		return ""
	case []any:
		for i := range value {
			value[i] = withoutText(value[i])
		}
	case map[string]any:
		for name := range value {
			value[name] = withoutText(value[name])
		}
	}
	return value
}
