"""Actions on one of the tool calls that a model asks for. Its adapter rebuilds the answer."""

import attrs

from failarium import sdk


@attrs.frozen(kw_only=True)
class CutInCall:
    """The stream ends, with no error, in the middle of the call. Most SDKs do not notice."""

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        if meaning.editor is None or meaning.call is None:
            return None
        cut = meaning.editor.cut_in_call(response, meaning.call)
        return None if cut == response else sdk.Delivery(cut)


@attrs.frozen(kw_only=True)
class DropCall:
    """The model does not ask for the call, and the others stay."""

    def apply(self, response: sdk.Response, meaning: sdk.Target, /) -> sdk.Delivery | None:
        if meaning.editor is None or meaning.call is None:
            return None
        rest = meaning.editor.with_call(response, meaning.call, None)
        return None if rest == response else sdk.Delivery(rest)
