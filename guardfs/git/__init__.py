"""The one reader of repositories. A repository can make git run code, so git itself runs only in a sandbox."""
