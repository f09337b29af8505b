# frozen_string_literal: true

require_relative "note"

module Unstale
  # A fill is the visitor's own request for a stored page. The agent answers it with their CSRF tokens, or lets
  # the site render if the page is not for them.
  module Fill
    # What a fill must check and make, for the page of one render.
    class Needs
      # `controller` is the name of a class, and `form` is what Rails ties the token to: an action and a method.
      Token = Struct.new(:text, :controller, :form, :cookie)

      attr_reader :has_cookie # whether the request came with the session's cookie

      def initialize(render, session, cookie, has_cookie)
        @render = render
        @session = session
        @cookie = cookie
        @has_cookie = has_cookie
        @keys = []
        @tokens = []
        @browsers = []
        @personal = false
        @opaque = false
      end

      # The page is for visitors whose session lacks this key.
      def add_key(key, is_present)
        @keys |= [key]
        @personal = true if is_present && !@opaque
      end

      # The render wrote to the session, or read it as a whole. Its cookie then counts like any other.
      def add_whole_session
        @opaque = true
        @render.lookups.cookies.add(@cookie)
      end

      def add_token(text, controller, form) = @tokens << Token.new(text.dup, controller, form)
      def token(text) = @tokens.find { |token| token.text == text }

      # The page is for browsers that `allow_browser` admits with these versions.
      def add_browser_check(versions, is_blocked)
        @browsers |= [versions]
        @personal = true if is_blocked
      end

      # Hides the tokens, since inspecting a session would show this object.
      def inspect = "#<Unstale::Fill::Needs>"
      def personal? = @personal
      def report = { needs_fill: needed?, personal: @personal }

      # The names of the cookies that a fill sets again, whose Set-Cookie therefore does not keep the page out.
      def cookies_that_a_fill_sets
        [@cookie, *@tokens.filter_map(&:cookie)] if needed? && !@opaque
      end

      def to_log
        @render.refuse("set-cookie", @cookie) if @opaque && (@tokens.any? || @session.loaded?)
        return unless needed?

        note = Note.seal(keys: @keys, browsers: @browsers, tokens: recipes)
        @render.refuse("csrf", "the page has too many different forms") if note.bytesize > Note::MAX_BYTES
        # Tokens for the same form share one slot's value, so a fill makes each only once.
        tokens = @tokens.to_h { |token| [token.text, recipes.index(recipe(token))] }
        { note:, cookie: @cookie, everyone: @tokens.any? || @browsers.any?, tokens: }
      end

      private

      def needed? = @keys.any? || @tokens.any? || @browsers.any?
      def recipe(token) = [token.controller, token.form, token.cookie]

      def recipes
        @recipes ||= @tokens.map { |token| recipe(token) }.uniq
      end
    end
  end
end
