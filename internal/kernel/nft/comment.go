package nft

import (
	"strings"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
)

const (
	// longestComment is what nft takes back when it loads a ruleset that it listed.
	longestComment = 127
	// typeFingerprint is a kind of user data that nft does not know, and so does not show.
	typeFingerprint userdata.Type = 0x70
)

// comment rides among a rule's expressions until the rule is written.
type comment struct {
	expr.Any
	text string
}

// Comment is the part of a rule that tells an operator what the rule is for.
// Every rule needs one; of several, the last counts. A long text is cut, and
// characters that could end the comment in a listing are replaced.
func Comment(text string) Rule {
	text = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' || r == '"' || r == '\\' || r == '$' {
			return '?'
		}
		return r
	}, text)
	if len(text) > longestComment {
		text = text[:longestComment-len("...")] + "..."
	}
	return Rule{comment{text: text}}
}

// split separates what the kernel runs from the comment.
func (r Rule) split() (code []expr.Any, text string) {
	code = make([]expr.Any, 0, len(r))
	for _, e := range r {
		if c, ok := e.(comment); ok {
			text = c.text
		} else {
			code = append(code, e)
		}
	}
	return code, text
}

func ruleUserData(text string, print fingerprint) (data []byte) {
	if text != "" {
		data = userdata.AppendString(data, userdata.TypeComment, text)
	}
	return userdata.AppendString(data, typeFingerprint, string(print))
}
