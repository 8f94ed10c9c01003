package sluice

import (
	"fmt"
	"reflect"
	"strings"
)

// maxChanges bounds the changes that one event spells out.
const maxChanges = 40

// describeChanges says how two completed Settings differ, or returns "".
func describeChanges(before, after *Settings) string {
	var changes []string
	was, now := before.parts(), after.parts()
	for _, label := range now.labels {
		old, kept := was.values[label]
		if change := describeFields(old, now.values[label]); !kept {
			changes = append(changes, strings.TrimSuffix(label+"added: "+change, ": "))
		} else if change != "" {
			changes = append(changes, label+change)
		}
	}
	for _, label := range was.labels {
		if _, kept := now.values[label]; !kept {
			changes = append(changes, label+"removed")
		}
	}
	if len(changes) > maxChanges {
		changes[maxChanges] = fmt.Sprintf("and %d more", len(changes)-maxChanges)
		changes = changes[:maxChanges+1]
	}
	return strings.Join(changes, "; ")
}

// settingsParts points to each Key, each Limit and the Settings, by a label such as `key "first" limit "app" `.
type settingsParts struct {
	labels []string
	values map[string]any
}

func (s *Settings) parts() *settingsParts {
	p := &settingsParts{values: map[string]any{}}
	p.addLimits("", s.Limits)
	for i := range s.Keys {
		label := fmt.Sprintf("key %q ", s.Keys[i].Name)
		p.add(label, &s.Keys[i])
		p.addLimits(label, s.Keys[i].Limits)
	}
	p.add("", s)
	return p
}

func (p *settingsParts) add(label string, part any) {
	p.labels, p.values[label] = append(p.labels, label), part
}

func (p *settingsParts) addLimits(keyLabel string, limits []Limit) {
	for i := range limits {
		p.add(fmt.Sprintf("%slimit %q ", keyLabel, limits[i].Name), &limits[i])
	}
}

// describeFields lists the fields in which two parts differ or, if before is nil, those that
// are set. It goes by reflection, so that no field can be forgotten.
func describeFields(before, after any) string {
	var fields []string
	now := reflect.ValueOf(after).Elem()
	for i := range now.NumField() {
		name, value := now.Type().Field(i).Name, describeValue(now.Field(i))
		switch {
		case name == "Name" || name == "Limits" || name == "Keys": // which the labels tell
		case before != nil:
			if old := describeValue(reflect.ValueOf(before).Elem().Field(i)); old != value {
				fields = append(fields, name+" "+old+" -> "+value)
			}
		case !now.Field(i).IsZero():
			fields = append(fields, name+" "+value)
		}
	}
	return strings.Join(fields, ", ")
}

func describeValue(field reflect.Value) string {
	switch v := field.Interface().(type) {
	case By:
		return nameOf(int(v), "none", "account", "endpoint", "account and endpoint")
	case []string:
		return fmt.Sprintf("%q", v)
	case float64:
		if v == Auto {
			return "auto"
		}
	}
	return fmt.Sprint(field)
}
