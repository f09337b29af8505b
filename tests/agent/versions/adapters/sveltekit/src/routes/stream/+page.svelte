<script>let { data } = $props();</script>{data.first}{#await data.second then text}{text}{/await}
